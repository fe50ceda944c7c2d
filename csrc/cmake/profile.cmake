# Makes a toolchain of the board's profile whose path is in `profile`.

file(READ ${profile} profile_text)

# The first line that sets it, which is the one outside any table.
function(read_setting name)
    if(NOT profile_text MATCHES "\n${name} = \"([^\"]*)\"")
        message(FATAL_ERROR "${profile} does not set ${name}")
    endif()
    set(${name} ${CMAKE_MATCH_1} PARENT_SCOPE)
endfunction()

read_setting(toolchain)
read_setting(flags)

if(toolchain MATCHES linux)
    set(CMAKE_SYSTEM_NAME Linux)
else()
    set(CMAKE_SYSTEM_NAME Generic)
endif()
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${toolchain})
set(CMAKE_C_COMPILER ${toolchain}-gcc)
set(CMAKE_CXX_COMPILER ${toolchain}-g++)
set(CMAKE_C_FLAGS_INIT ${flags})
set(CMAKE_CXX_FLAGS_INIT ${flags})
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
separate_arguments(EDGESV_BOARD_FLAGS UNIX_COMMAND ${flags})

string(REGEX MATCH "\n\\[maxima\\][^[]*" maxima "${profile_text}")
string(TOUPPER "${maxima}" maxima)
string(REGEX MATCHALL "[A-Z_]+ = [0-9_]+" EDGESV_MAXIMA "${maxima}")
list(TRANSFORM EDGESV_MAXIMA REPLACE "(.+) = " "ESV_MAX_\\1=")
list(TRANSFORM EDGESV_MAXIMA REPLACE "([0-9])_" "\\1")
