defaults:
  - /operator@first: blur
  - /operator@second: downsampling
  - _self_

_target_: latentinv.app.factories.composed
