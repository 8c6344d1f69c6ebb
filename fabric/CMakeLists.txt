softhca_layer(fabric USES os transport)
