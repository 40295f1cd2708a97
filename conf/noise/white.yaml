_target_: latentinv.app.factories.white_noise
std: 0.1
