add_executable(prepare prepare.c)

foreach(program open_model save_model)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE tensorlift_static)
endforeach()

add_executable(bare_read bare_read.c)
target_link_libraries(bare_read PRIVATE ${system_libraries})
