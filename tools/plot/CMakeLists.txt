find_package(fmt REQUIRED)
softhca_layer(plot USES os fmt::fmt-header-only)
