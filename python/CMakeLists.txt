# One extension serves Python 3.11 and later: it uses the limited API and links to no libpython.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "The package needs Python 3.11 or later and its headers: install python3-dev")
endif()

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
add_library(_native MODULE ${native_sources})
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030B0000 PY_SSIZE_T_CLEAN)
target_link_libraries(_native PRIVATE tensorlift_static Python::Module)
target_link_options(_native PRIVATE LINKER:--exclude-libs=ALL)
set_target_properties(_native PROPERTIES PREFIX "" SUFFIX .abi3.so C_VISIBILITY_PRESET hidden)

if(SKBUILD)
  install(TARGETS _native DESTINATION tensorlift)
endif()
