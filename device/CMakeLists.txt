softhca_layer(device USES os transport)
