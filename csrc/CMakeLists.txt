cmake_minimum_required(VERSION 3.21)

file(STRINGS edgesv_door.h version REGEX "^#define ESV_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM version REPLACE "[^0-9]" "")
list(JOIN version . version)
project(edgesv VERSION ${version} LANGUAGES C)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(GLOB sources CONFIGURE_DEPENDS *.c kernels/*.c)
file(GLOB headers CONFIGURE_DEPENDS edgesv*.h)
file(STRINGS compile_flags.txt flags)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS compile_flags.txt edgesv_door.h)

add_library(edgesv STATIC ${sources})
add_library(edgesv::edgesv ALIAS edgesv)
# A toolchain file sets the last two from its board's profile. The flags come after the parent project's, so
# that its -ffast-math cannot remove the checks for NaN.
target_compile_options(edgesv PRIVATE -fno-fast-math ${flags} -ffunction-sections -fdata-sections ${EDGESV_BOARD_FLAGS})
target_compile_definitions(edgesv PRIVATE ${EDGESV_MAXIMA})
target_link_libraries(edgesv PUBLIC m)

# Only these, so that the library's own headers, such as config.h, shadow none of the firmware's.
foreach(header ${headers})
    get_filename_component(name ${header} NAME)
    configure_file(${header} include/${name} COPYONLY)
endforeach()
target_include_directories(edgesv INTERFACE
    $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

if(PROJECT_IS_TOP_LEVEL)
    set(package ${CMAKE_INSTALL_LIBDIR}/cmake/edgesv)
    write_basic_package_version_file(edgesvConfigVersion.cmake COMPATIBILITY SameMajorVersion)
    install(TARGETS edgesv EXPORT edgesv)
    install(FILES ${headers} TYPE INCLUDE)
    install(EXPORT edgesv NAMESPACE edgesv:: FILE edgesvConfig.cmake DESTINATION ${package})
    install(FILES ${PROJECT_BINARY_DIR}/edgesvConfigVersion.cmake DESTINATION ${package})
endif()
