_target_: latentinv.app.factories.correlated_noise
std: ${oc.select:observations.default_level,0.1}
length: 2.0
path: null
key: null
order: null
