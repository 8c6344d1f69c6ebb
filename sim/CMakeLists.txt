softhca_layer(sim USES transport)
