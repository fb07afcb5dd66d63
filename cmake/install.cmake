# What `cmake --install` puts in place. The package files find the rest by relative paths, so the
# installed tree can be moved, and `--prefix` works after configuring.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensorlift)
install(TARGETS tensorlift tensorlift_static EXPORT tensorlift)
install(TARGETS tensorlift_command)
install(DIRECTORY include/tensorlift TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT tensorlift NAMESPACE tensorlift:: FILE tensorlift-config.cmake
        DESTINATION ${package_dir})
write_basic_package_version_file(tensorlift-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensorlift-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(have_uring)
  set(pc_private_libraries "-luring")
endif()
configure_file(cmake/tensorlift.pc.in tensorlift.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tensorlift.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
