_target_: latentinv.app.factories.white_noise
std: ${oc.select:observations.default_level,0.1}
# What is simulated when std is auto.
simulated_std: 0.1
