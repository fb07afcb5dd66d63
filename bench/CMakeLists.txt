add_executable(prepare prepare.c)

foreach(program open_model save_model use_store)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE tensorlift_static)
endforeach()

foreach(program bare_read bare_send)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE ${system_libraries})
endforeach()

find_path(FUSE_INCLUDE_DIR fuse3/fuse.h)
find_library(FUSE_LIBRARY fuse3)
if(FUSE_INCLUDE_DIR AND FUSE_LIBRARY)
  add_executable(slow_mount slow_mount.c)
  target_include_directories(slow_mount SYSTEM PRIVATE ${FUSE_INCLUDE_DIR})
  target_link_libraries(slow_mount PRIVATE ${FUSE_LIBRARY})
endif()
