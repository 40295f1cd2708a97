_target_: latentinv.app.factories.matrix
path: ???
key: null
order: null
