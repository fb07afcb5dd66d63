find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_LIBRARY)
  message(FATAL_ERROR "The tests need cmocka: install libcmocka-dev")
endif()

add_library(test_support OBJECT support/checkpoint.c support/faults.c support/fixture.c
                                support/seam.c)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/src support)
target_link_libraries(test_support PUBLIC tensorlift_static ${CMOCKA_LIBRARY})

# The linker sends the library's calls to each function that seam.c wraps through that wrapper.
file(STRINGS support/seam.c wrappers REGEX "^WRAP\\(")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS support/seam.c)
string(REGEX MATCHALL "WRAP\\([^,]+, [a-z_]+" wrappers "${wrappers}")
list(TRANSFORM wrappers REPLACE ".*, " "LINKER:--wrap=")
target_link_options(test_support PUBLIC ${wrappers})

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  get_filename_component(test ${source} NAME_WE)
  add_executable(${test} ${source})
  target_link_libraries(${test} PRIVATE test_support)
  add_test(NAME ${test} COMMAND ${test})
  set_tests_properties(${test} PROPERTIES TIMEOUT 600)
endforeach()
