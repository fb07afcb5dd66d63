# A wheel that installs anywhere has the libraries that are loaded on first use. auditwheel adds
# those that they, and we, are linked to.
if(NOT have_uring OR NOT VERBS_INCLUDE_DIR)
  message(FATAL_ERROR "Such a wheel needs liburing and the headers of libibverbs")
endif()
target_compile_definitions(tensorlift_objects PRIVATE TL_HAS_BUNDLED_LIBRARIES)
# auditwheel would move the command too, but its launcher does not find it after `pip install --user`.
install(PROGRAMS $<TARGET_FILE:tensorlift_command> DESTINATION tensorlift RENAME _command)
install(PROGRAMS cli/launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME tensorlift)
foreach(name libcurl.so.4 libexpat.so.1 libmicrohttpd.so.12 libz.so.1 libzstd.so.1)
  get_filename_component(file ${TENSORLIFT_BUNDLE}/${name} REALPATH)
  install(PROGRAMS ${file} DESTINATION tensorlift/_libraries RENAME ${name})
endforeach()
install(DIRECTORY ${TENSORLIFT_BUNDLE}/licenses/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled)
