include_directories(${CMAKE_CURRENT_SOURCE_DIR})

add_executable(prepare fixtures/prepare.c)
add_executable(small_pages fixtures/small_pages.c)

foreach(program cast_rate gpu_load open_model save_model use_store)
  add_executable(${program} programs/${program}.c)
  target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${program} PRIVATE tensorlift_static)
endforeach()
target_compile_options(cast_rate PRIVATE -O3)

foreach(program bare_read bare_send)
  add_executable(${program} programs/${program}.c)
  target_link_libraries(${program} PRIVATE ${system_libraries})
endforeach()

find_path(FUSE_INCLUDE_DIR fuse3/fuse.h)
find_library(FUSE_LIBRARY fuse3)
if(FUSE_INCLUDE_DIR AND FUSE_LIBRARY)
  add_executable(slow_mount fixtures/slow_mount.c)
  target_include_directories(slow_mount SYSTEM PRIVATE ${FUSE_INCLUDE_DIR})
  target_link_libraries(slow_mount PRIVATE ${FUSE_LIBRARY})
endif()
