defaults:
  - /operator@first: tomography
  - /operator@second: subsampling
  - _self_

_target_: latentinv.app.factories.stacked
