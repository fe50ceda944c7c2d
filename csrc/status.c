#include "edgesv.h"

const char *esv_status_text(esv_status status) {
    switch (status) {
    case ESV_OK: return "no error";
    case ESV_INVALID: return "a setting or parameter is out of range";
    case ESV_BAD_MEMORY: return "the memory is too small or misaligned";
    case ESV_NOT_FINITE: return "a value is NaN, infinite or absurdly large";
    case ESV_UNSUPPORTED: return "it needs a kernel or a speaker network that cannot run here";
    case ESV_TOO_LITTLE_DATA: return "there is too little data";
    case ESV_SINGULAR: return "the equations are singular";
    case ESV_DAMAGED: return "it is cut off or damaged";
    case ESV_NEWER: return "its format needs a newer edgesv";
    }
    return "unknown status";
}

const char *esv_reason_text(esv_reason reason) {
    switch (reason) {
    case ESV_NO_REASON: return "";
    case ESV_NO_SPEECH: return "no_speech";
    case ESV_TOO_LITTLE_SPEECH: return "too_little_speech";
    case ESV_NOT_SPEECH: return "not_speech";
    case ESV_NARROW_BAND: return "narrow_band";
    case ESV_WIDE_BAND: return "wide_band";
    case ESV_WRONG_RATE: return "wrong_rate";
    case ESV_DISTORTED: return "distorted";
    case ESV_TOO_NOISY: return "too_noisy";
    case ESV_CLIPPED: return "clipped";
    case ESV_BAD_SAMPLES: return "bad_samples";
    case ESV_LOW_RESOLUTION: return "low_resolution";
    case ESV_OTHER_VOICE: return "different_voice";
    case ESV_OTHER_PHRASE: return "wrong_phrase";
    case ESV_NOBODY_ENROLLED: return "nobody_enrolled";
    case ESV_NEAR_MISS: return "near_miss";
    case ESV_LOCKED_OUT: return "locked_out";
    case ESV_TOO_FEW_TAKES: return "too_few_takes";
    case ESV_TOO_MUCH_SPEECH: return "too_much_speech";
    case ESV_DUPLICATE_TAKE: return "duplicate_take";
    case ESV_PLAYBACK: return "playback";
    case ESV_NO_PROMPT: return "no_prompt";
    case ESV_EXPIRED: return "expired";
    case ESV_WRONG_CLOCK: return "wrong_clock";
    case ESV_ERROR: return "error";
    }
    return "error";
}
