softhca_layer(tools-common USES os ${CMAKE_DL_LIBS})
