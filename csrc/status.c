#include "edgesv.h"

const char *esv_status_text(esv_status status) {
    switch (status) {
    case ESV_OK: return "no error";
    case ESV_INVALID: return "a setting or parameter is out of range";
    case ESV_BAD_MEMORY: return "the memory is too small or misaligned";
    case ESV_NOT_FINITE: return "a value is NaN, infinite or absurdly large";
    case ESV_UNSUPPORTED: return "this processor lacks the kernel";
    case ESV_TOO_LITTLE_DATA: return "there is too little data";
    case ESV_SINGULAR: return "the equations are singular";
    case ESV_DAMAGED: return "it is cut off or damaged";
    case ESV_NEWER: return "its format needs a newer edgesv";
    }
    return "unknown status";
}
