set(profile ${CMAKE_CURRENT_LIST_DIR}/../../../firmware_config/cortex-m7.board.toml)
include(${CMAKE_CURRENT_LIST_DIR}/../profile.cmake)
