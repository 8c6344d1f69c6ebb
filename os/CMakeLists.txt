softhca_layer(os USES Threads::Threads ${CMAKE_DL_LIBS})
