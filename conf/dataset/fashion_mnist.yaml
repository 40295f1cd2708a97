_target_: latentinv.data.FashionMNIST
root: outputs/data/fashion_mnist
url: null
spatial_dims: 2
