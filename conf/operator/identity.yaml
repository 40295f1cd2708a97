_target_: latentinv.operators.Identity
