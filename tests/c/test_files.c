/* Models and exports: whatever is cut off or changed is refused, without a read past the end. */
#include "harness.h"

enum { PARTS = 8, PEOPLE = 2, DIMS = 4 };

typedef struct {
    const char *tag;
    const void *bytes;
    size_t size;
} part;

static size_t padded(size_t size) {
    return (size + ESV_FILE_ALIGNMENT - 1) / ESV_FILE_ALIGNMENT * ESV_FILE_ALIGNMENT;
}

static void seal(esv_file_header *header) {
    header->checksum[0] = header->parts, header->checksum[1] = 0;
    esv_checksum(header + 1, (size_t)header->size - sizeof *header, header->checksum);
}

static esv_file_header *pack(const part *parts) {
    size_t at = padded(sizeof(esv_file_header) + PARTS * sizeof(esv_file_entry)), size = at;
    for (int i = 0; i < PARTS; i++) size += padded(parts[i].size);
    esv_file_header *header = zeros(size);
    *header = (esv_file_header){.version = ESV_FILE_VERSION, .parts = PARTS, .size = size};
    memcpy(header->magic, "ESVEXPRT", sizeof header->magic);
    for (int i = 0; i < PARTS; at += padded(parts[i++].size)) {
        esv_file_entry *entry = (esv_file_entry *)(header + 1) + i;
        memcpy(entry->tag, parts[i].tag, strlen(parts[i].tag));
        entry->start = at, entry->size = parts[i].size;
        memcpy((char *)header + at, parts[i].bytes, parts[i].size);
    }
    seal(header);
    return header;
}

static esv_status read_export(const esv_file_header *file, size_t size, const esv_gmm *ubm,
                              esv_export *view) {
    esv_status status = esv_file_check(file, size, "ESVEXPRT");
    return status ? status : esv_export_read(file, ubm, view);
}

void test_files(void) {
    esv_model_settings settings = {.frontend = settings_for(400, 160, 16, DIMS / 2), .components = 1};
    esv_export_settings door = {.threshold_shift = 0.5, .mode = ESV_FREE_MODE, .people = PEOPLE};
    float *ones = random_floats(1 + 2 * DIMS, 1, 1);
    esv_gmm *ubm = memory(esv_gmm_size(1, DIMS));
    CHECK(!esv_gmm_init(ubm, esv_gmm_size(1, DIMS), 1, DIMS, ones, ones, ones, ESV_PLAIN));
    part parts[PARTS] = {{"settings", &settings, offsetof(esv_model_settings, fusion)},
                         {"phrase", settings.fusion, sizeof(esv_fusion)},
                         {"free", settings.fusion, sizeof(esv_fusion)},
                         {"mixture", ones, (1 + 2 * DIMS) * sizeof(float)},
                         {"door", &door, sizeof door},
                         {"site", zeros(esv_site_size(ubm)), esv_site_size(ubm)},
                         {"people", zeros(PEOPLE * esv_person_size(ubm)), PEOPLE * esv_person_size(ubm)},
                         {"names", "ana\0ben", 8}};
    esv_file_header *file = pack(parts);
    size_t size = (size_t)file->size;
    esv_export view;
    CHECK(!read_export(file, size, ubm, &view) && view.count == PEOPLE &&
          view.fusion.threshold.level == 0.5f);
    CHECK(!strcmp(esv_export_name(&view, 1), "ben") && esv_export_person(&view, 1));
    CHECK(!esv_export_name(&view, PEOPLE) && !esv_export_person(&view, PEOPLE) &&
          !esv_export_person(&view, -1));
    CHECK(esv_file_check(file, size, "ESVMODEL") == ESV_DAMAGED);

    for (size_t cut = 1; cut < size; cut += 1 + cut)
        CHECK(read_export(copy_of(file, cut), cut, ubm, &view) != ESV_OK);
    for (size_t at = 0; at < size; at += at < 256 ? 1 : 1009) {
        ((unsigned char *)file)[at] ^= 0x80;
        CHECK(read_export(file, size, ubm, &view) != ESV_OK);
        ((unsigned char *)file)[at] ^= 0x80;
    }

    /* With a true checksum over false contents. */
    for (int i = 0; i < PARTS; i++) {
        esv_file_header *other = copy_of(file, size);
        esv_file_entry *entry = (esv_file_entry *)(other + 1) + i;
        const uint64_t sizes[] = {entry->size - 1, entry->size + (1ull << 32), UINT64_MAX};
        for (int j = 0; j < 3; j++) {
            entry->size = sizes[j];
            seal(other);
            CHECK(read_export(other, size, ubm, &view) == ESV_DAMAGED);
        }
    }
    settings.components = ESV_MAX_COMPONENTS + 1;
    CHECK(read_export(pack(parts), size, ubm, &view) == ESV_INVALID);
    settings.components = 1, door.people++;
    CHECK(read_export(pack(parts), size, ubm, &view) == ESV_DAMAGED && !view.count);
    free_all();
}
