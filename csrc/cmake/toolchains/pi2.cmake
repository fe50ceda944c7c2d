set(profile ${CMAKE_CURRENT_LIST_DIR}/../../../firmware_config/pi2.board.toml)
include(${CMAKE_CURRENT_LIST_DIR}/../profile.cmake)
