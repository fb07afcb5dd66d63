add_executable(prepare prepare.c)

add_executable(open_model open_model.c)
target_link_libraries(open_model PRIVATE tensorlift_static)

add_executable(bare_read bare_read.c)
target_link_libraries(bare_read PRIVATE ${system_libraries})
