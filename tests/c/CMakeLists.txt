find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_LIBRARY)
  message(FATAL_ERROR "The tests need cmocka: install libcmocka-dev")
endif()

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support OBJECT ${support})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/src support)
target_link_libraries(test_support PUBLIC tensorlift_static ${CMOCKA_LIBRARY})

# The stand-ins have the real libraries' names, in a folder of their own.
set(standins ${CMAKE_CURRENT_BINARY_DIR}/standin)
foreach(library cuda cufile modules)
  add_library(standin_${library} SHARED standin/${library}.c)
  target_include_directories(standin_${library} PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                        ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(standin_${library} PROPERTIES OUTPUT_NAME ${library}
                                                      LIBRARY_OUTPUT_DIRECTORY ${standins})
  add_dependencies(test_support standin_${library})
endforeach()
target_sources(standin_cuda PRIVATE standin/clock.c)
set_source_files_properties(standin/clock.c PROPERTIES COMPILE_OPTIONS -fvisibility=hidden)
set_target_properties(standin_cuda PROPERTIES SOVERSION 1)
set_target_properties(standin_cufile PROPERTIES SOVERSION 0)
target_link_libraries(standin_cufile PRIVATE standin_cuda)
target_compile_options(standin_modules PRIVATE -U_FORTIFY_SOURCE)
target_compile_definitions(test_support PRIVATE STANDINS="${standins}")

# The linker sends the library's calls to each function that seam.c wraps through that wrapper.
file(STRINGS support/seam.c wrappers REGEX "^WRAP\\(")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS support/seam.c)
string(REGEX MATCHALL "WRAP\\([^,]+, [a-z_]+" wrappers "${wrappers}")
list(TRANSFORM wrappers REPLACE ".*, " "LINKER:--wrap=")
target_link_options(test_support PUBLIC ${wrappers})

# The folders mirror those of src/, and all the programs are built into this one.
file(GLOB_RECURSE tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  get_filename_component(test ${source} NAME_WE)
  add_executable(${test} ${source})
  target_link_libraries(${test} PRIVATE test_support)
  add_test(NAME ${test} COMMAND ${test})
  set_tests_properties(${test} PROPERTIES TIMEOUT 600)
endforeach()
set_tests_properties(test_crash test_gpu test_tuner test_cast PROPERTIES COST 1) # These go first.

find_path(FUSE_INCLUDE_DIR fuse3/fuse.h)
find_library(FUSE_LIBRARY fuse3)
if(FUSE_INCLUDE_DIR AND FUSE_LIBRARY)
  add_executable(odd_mount ../tools/odd_mount.c)
  target_include_directories(odd_mount SYSTEM PRIVATE ${FUSE_INCLUDE_DIR}/fuse3)
  target_link_libraries(odd_mount PRIVATE ${FUSE_LIBRARY})
endif()
