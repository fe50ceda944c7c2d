#include "door.h"

#include <string.h>

#define write_flash memcpy

esv_status door_open(door *d, const void *file, size_t size, void *memory, size_t bytes) {
    *d = (door){0};
    esv_status status = esv_verifier_open(&d->verifier, file, size, memory, bytes);
    if (status) return status;
    size_t endpointer = esv_verifier_sizes(d->verifier).verifier;
    size_t policy = endpointer + (esv_endpointer_size(esv_verifier_frontend(d->verifier)) + 63) / 64 * 64;
    esv_policy_settings settings = esv_policy_defaults();
    d->endpointer = (esv_endpointer *)((char *)memory + endpointer);
    d->policy = (esv_policy *)((char *)memory + policy);
    status =
        policy > bytes ? ESV_BAD_MEMORY : esv_policy_init(d->policy, bytes - policy, d->verifier, &settings);
    if (status) *d = (door){0};
    for (size_t attempts = 0, more; (more = esv_policy_size(d->verifier, (int32_t)attempts)); attempts++)
        if (policy + more <= bytes) d->used = policy + more;
    return status;
}

static esv_roster roster_in(const door_flash *f) {
    return (esv_roster){f->count, f->names, f->people, f->enrolled, f->site};
}

static esv_status add(door *d, const char *name, const void *person, const void *enrolled) {
    door_flash *f = d->flash;
    size_t size = esv_verifier_sizes(d->verifier).person;
    if (f->count == f->room || !*name || strlen(name) >= DOOR_NAME_BYTES) return ESV_INVALID;
    char *end = f->names;
    for (int32_t i = 0; i < f->count; i++, end += strlen(end) + 1)
        if (!strcmp(end, name)) return ESV_INVALID;
    write_flash(end, name, strlen(name) + 1);
    write_flash(f->people + (size_t)f->count * size, person, size);
    write_flash(f->enrolled + (size_t)f->count * size, enrolled, size);
    f->tallies[1 + f->count++] = (esv_tally){0}; /* last, so that a power cut leaves nobody half written */
    return ESV_OK;
}

/* The site is made afresh at each boot, so it needs no care when the power fails. */
static esv_status use_flash(door *d) {
    esv_roster roster = roster_in(d->flash);
    esv_status status = esv_verifier_pool(d->verifier, &roster, d->flash->site);
    return status ? status : esv_verifier_use(d->verifier, &roster);
}

esv_status door_attach(door *d, door_flash *flash) {
    esv_roster exported = esv_verifier_roster(d->verifier);
    size_t size = esv_verifier_sizes(d->verifier).person;
    esv_status status = ESV_OK;
    d->flash = flash;
    const char *name = exported.names;
    for (int32_t i = 0, count = flash->count ? 0 : exported.count; i < count && !status; i++) {
        status = add(d, name, (const char *)exported.people + (size_t)i * size,
                     esv_verifier_enrolled(d->verifier, i));
        name += strlen(name) + 1;
    }
    for (int32_t i = 0; i <= flash->count; i++) flash->tallies[i].failed_at = flash->tallies[i].talked_at = 0;
    if (status || (status = use_flash(d))) d->flash = NULL;
    return status;
}

esv_policy_verdict door_try(door *d, const door_recording *recording, int32_t claim, double rate,
                            double now) {
    if (!d->flash) return (esv_policy_verdict){.decision = {.reason = ESV_ERROR, .status = ESV_INVALID}};
    /* If the tallies lie in RAM, save them before answering whenever `verdict.save` says so. */
    esv_policy_verdict verdict =
        esv_policy_attempt(d->policy, recording, claim, rate, now, d->flash->tallies);
    size_t size = esv_verifier_sizes(d->verifier).person;
    if (verdict.record) write_flash(d->flash->people + (size_t)verdict.changed * size, verdict.record, size);
    return verdict;
}

esv_refusal door_enroll(door *d, const char *name, const door_recording *takes, int32_t count, void *spare) {
    esv_refusal refusal = esv_verifier_enrol(d->flash ? d->verifier : NULL, takes, count, spare);
    if (refusal.reason) return refusal;
    if ((refusal.status = add(d, name, spare, spare)) || (refusal.status = use_flash(d)))
        refusal.reason = ESV_ERROR;
    return refusal;
}
