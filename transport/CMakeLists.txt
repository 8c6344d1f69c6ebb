pkg_check_modules(isal REQUIRED IMPORTED_TARGET GLOBAL libisal)
softhca_layer(transport USES Boost::headers PkgConfig::isal)
