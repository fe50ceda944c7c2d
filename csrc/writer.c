/* Writes a verifier's roster as an export, a piece at a time, so that the file never has to fit in memory. */
#include "verifier.h"

/* The model's parts come first. They are copied as they are, so the export keeps its format. */
enum { HEAD = -1, DOOR = 9, NAMES, SITE, PEOPLE, RECORDS, ROSTER, DETAILS, PARTS };
static const char TAGS[PARTS][9] = {"settings", "phrase",  "free",   "prompted", "mixture", "cleaner",
                                    "speaker",  "network", "papers", "door",     "names",   "site",
                                    "people",   "records", "roster", "details"};
static const char DATE[] = "0000-00-00T00:00:00Z";
_Static_assert(PARTS < sizeof((esv_writer *)0)->sizes / sizeof(uint64_t), "a writer has room for each part");

typedef struct {
    const void *bytes; /* NULL past the part's last piece */
    size_t size;
} piece;

/* Where a piece that is not in memory anywhere is put together. */
typedef struct {
    char text[sizeof(esv_file_header) + PARTS * sizeof(esv_file_entry)];
    size_t size;
} draft;

static piece append(draft *d, const void *bytes, size_t size) {
    memcpy(d->text + d->size, bytes, size);
    return (piece){d->text, d->size += size};
}

static piece append_text(draft *d, const char *text) { return append(d, text, strlen(text)); }

static piece append_number(draft *d, double number) {
    char digits[12];
    size_t first = sizeof digits;
    for (uint32_t rest = esv_within(number, 0, 1e9) ? (uint32_t)lrint(number) : 0;
         first == sizeof digits || rest; rest /= 10)
        digits[--first] = (char)('0' + rest % 10);
    return append(d, digits + first, sizeof digits - first);
}

static const esv_person *as_enrolled(const esv_verifier *v, int32_t person) {
    if (v->roster.enrolled) return esv_record(v, v->roster.enrolled, person);
    return v->roster.people == v->export.people ? esv_verifier_enrolled(v, person)
                                                : esv_record(v, v->roster.people, person);
}

static bool has_learnt(const esv_verifier *v, int32_t person) {
    return memcmp(as_enrolled(v, person), esv_record(v, v->roster.people, person), v->sizes.person);
}

/* The details that the export had of this enrolment: its row of the JSON, up to the sizes of its records. */
static piece old_details(const esv_verifier *v, int32_t person) {
    const esv_person *own = esv_record(v, v->roster.people, person);
    size_t size, start = 0;
    const char *text = esv_file_part(v->file, "roster", &size);
    int32_t row = -2; /* the list of rows opens with a bracket too */
    for (size_t at = 0; at < size; at++) {
        if (text[at] == '[') start = at, row++;
        const esv_person *old = text[at] == '{' ? esv_export_person(&v->export, row) : NULL;
        if (old && esv_same_enrolment(old, own)) return (piece){text + start, at - start};
    }
    return (piece){NULL, 0};
}

static piece new_details(const esv_writer *w, int32_t person, draft *d) {
    const esv_verifier *v = w->verifier;
    const esv_frontend_settings *s = &v->model.settings->frontend;
    const esv_person *own = as_enrolled(v, person);
    double frames = 0;
    for (int c = 0; c < v->model.settings->components; c++) frames += own->counts[c];
    append_text(d, "[\""), append_text(d, w->date), append_text(d, "\",");
    append_number(d, own->takes), append_text(d, ",");
    append_number(d, frames * s->frame_shift / s->sample_rate * 100);
    return append_text(d, "e-2,null,");
}

/* The JSON's opening, two pieces for each person, and its end. */
static piece roster_piece(const esv_writer *w, int32_t item, draft *d) {
    const esv_verifier *v = w->verifier;
    int32_t person = (item - 1) / 2;
    if (!item) return append_text(d, "{\"system\":\"default\",\"people\":[");
    if (person >= v->roster.count)
        return item == 2 * v->roster.count + 1 ? append_text(d, "]}") : (piece){NULL, 0};
    if (item % 2) {
        piece old = old_details(v, person);
        return old.bytes ? old : new_details(w, person, d);
    }
    append_text(d, "{");
    if (has_learnt(v, person)) append_text(d, "\"enrolled\":"), append_number(d, (double)v->sizes.person);
    return append_text(d, person + 1 < v->roster.count ? "}]," : "}]");
}

static uint32_t used_parts(const esv_writer *w) {
    uint32_t count = 0;
    for (int part = 0; part < PARTS; part++) count += w->sizes[part] > 0;
    return count;
}

static piece head(const esv_writer *w, draft *d) {
    uint32_t version = ((const esv_file_header *)w->verifier->file)->version;
    esv_file_header header = {{0}, version, used_parts(w), w->starts[PARTS], {0}};
    memcpy(header.magic, "ESVEXPRT", sizeof header.magic);
    memcpy(header.checksum, w->checksum, sizeof header.checksum);
    piece all = append(d, &header, sizeof header);
    for (int part = 0; part < PARTS; part++) {
        esv_file_entry entry = {.start = w->starts[part], .size = w->sizes[part]};
        memcpy(entry.tag, TAGS[part], sizeof entry.tag);
        if (entry.size) all = append(d, &entry, sizeof entry);
    }
    return all;
}

static piece find_piece(const esv_writer *w, int part, int32_t item, draft *d) {
    const esv_verifier *v = w->verifier;
    const esv_roster *roster = &v->roster;
    d->size = 0;
    if (part == ROSTER) return roster_piece(w, item, d);
    if (part == DETAILS) {
        size_t size;
        bool any = item < roster->count && esv_file_part(v->file, "details", &size);
        const char *details = any ? esv_verifier_details(v, item) : NULL;
        return (piece){details, any ? strlen(details) + 1 : 0};
    }
    if (part == RECORDS && item < roster->count)
        return (piece){as_enrolled(v, item), has_learnt(v, item) ? v->sizes.person : 0};
    if (part == RECORDS || item) return (piece){NULL, 0};
    piece whole = {roster->names, 0};
    switch (part) {
    case HEAD: return head(w, d);
    case DOOR: {
        esv_export_settings door = *(const esv_export_settings *)esv_file_part(v->file, "door", &whole.size);
        door.people = (uint32_t)roster->count;
        return append(d, &door, sizeof door);
    }
    case NAMES:
        for (int32_t i = 0; i < roster->count; i++) whole.size += strlen(roster->names + whole.size) + 1;
        return whole;
    case SITE: return (piece){roster->site, v->sizes.site};
    case PEOPLE: return (piece){roster->people, (size_t)roster->count * v->sizes.person};
    default: whole.bytes = esv_file_part(v->file, TAGS[part], &whole.size); return whole;
    }
}

size_t esv_writer_read(esv_writer *w, void *bytes, size_t size) {
    size_t done = 0;
    for (draft d; done < size && w->verifier && w->part < PARTS;) {
        piece next = find_piece(w, w->part, w->item, &d);
        size_t left = next.bytes ? next.size - w->within : (size_t)(w->starts[w->part + 1] - w->at);
        size_t count = left < size - done ? left : size - done;
        if (next.bytes)
            memcpy((char *)bytes + done, (const char *)next.bytes + w->within, count);
        else
            memset((char *)bytes + done, 0, count);
        done += count, w->at += count, w->within += count;
        if (count < left) continue;
        w->within = 0, w->item = next.bytes ? w->item + 1 : 0, w->part += !next.bytes;
    }
    return done;
}

uint64_t esv_writer_init(esv_writer *w, const esv_verifier *verifier, const char *date) {
    *w = (esv_writer){.part = HEAD};
    if (!verifier || verifier->broken || !verifier->roster.site || !esv_has_form(date, DATE)) return 0;
    w->verifier = verifier;
    memcpy(w->date, date, sizeof DATE);
    draft d;
    for (int part = 0; part < PARTS; part++) {
        piece next;
        for (int32_t item = 0; (next = find_piece(w, part, item, &d)).bytes; item++)
            w->sizes[part] += next.size;
    }
    w->starts[0] = esv_aligned(sizeof(esv_file_header) + used_parts(w) * sizeof(esv_file_entry));
    for (int part = 0; part < PARTS; part++)
        w->starts[part + 1] = w->starts[part] + esv_aligned((size_t)w->sizes[part]);

    /* The checksum comes first in the file, so all that follows it is gone through once beforehand. */
    esv_writer trial = *w;
    uint32_t words[64];
    w->checksum[0] = used_parts(w);
    esv_writer_read(&trial, words, sizeof(esv_file_header));
    for (size_t size; (size = esv_writer_read(&trial, words, sizeof words));)
        esv_checksum(words, size, w->checksum);
    return w->starts[PARTS];
}
