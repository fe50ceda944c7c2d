/* Models and exports, read in place. Nothing in a file is trusted until it has been checked. */
#include "internal.h"

enum { MAX_PARTS = (ESV_FILE_HEAD - sizeof(esv_file_header)) / sizeof(esv_file_entry) };

/* Fletcher's two sums over 32-bit words, without his modulus, which cannot tell erased flash from zeros. */
void esv_checksum(const void *bytes, size_t size, uint64_t checksum[2]) {
    uint64_t sum = checksum[0], weighted = checksum[1];
    for (size_t at = 0; at + sizeof(uint32_t) <= size; at += sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, (const char *)bytes + at, sizeof word);
        weighted += sum += word;
    }
    checksum[0] = sum;
    checksum[1] = weighted;
}

esv_status esv_file_size(const void *bytes, size_t size, const char *magic, uint64_t *claimed) {
    esv_file_header header;
    if (size < sizeof header) return ESV_DAMAGED;
    memcpy(&header, bytes, sizeof header);
    if (strncmp(header.magic, magic, sizeof header.magic) || !header.version) return ESV_DAMAGED;
    *claimed = header.size;
    return header.version > ESV_FILE_VERSION ? ESV_NEWER : ESV_OK;
}

esv_status esv_file_check(const void *bytes, size_t size, const char *magic) {
    uint64_t claimed;
    esv_status status = esv_file_size(bytes, size, magic, &claimed);
    if (status || (status = esv_check_memory(bytes, size, size))) return status;
    const esv_file_header *header = bytes;
    uint64_t checksum[2] = {header->parts, 0};
    esv_checksum(header + 1, size - sizeof *header, checksum);
    return esv_file_check_head(bytes, size, checksum);
}

esv_status esv_file_check_head(const void *head, uint64_t size, const uint64_t checksum[2]) {
    const esv_file_header *header = head;
    const esv_file_entry *entries = (const esv_file_entry *)(header + 1);
    uint64_t end = sizeof *header + (uint64_t)header->parts * sizeof *entries;
    if (header->size != size || size % ESV_FILE_ALIGNMENT || header->parts > MAX_PARTS || end > size ||
        memcmp(checksum, header->checksum, sizeof header->checksum))
        return ESV_DAMAGED;
    for (const esv_file_entry *entry = entries; entry < entries + header->parts; entry++) {
        if (entry->start < end || entry->start > size || entry->start % ESV_FILE_ALIGNMENT ||
            entry->size > size - entry->start)
            return ESV_DAMAGED;
        end = entry->start + entry->size;
    }
    return ESV_OK;
}

const void *esv_file_part(const void *file, const char *tag, size_t *size) {
    const esv_file_header *header = file;
    const esv_file_entry *entries = (const esv_file_entry *)(header + 1);
    for (const esv_file_entry *entry = entries; entry < entries + header->parts; entry++)
        if (!strncmp(entry->tag, tag, sizeof entry->tag)) {
            *size = (size_t)entry->size;
            return (const char *)file + entry->start;
        }
    *size = 0;
    return NULL;
}

static bool copy_part(const void *file, const char *tag, void *to, size_t size) {
    size_t found;
    const void *part = esv_file_part(file, tag, &found);
    return found == size && memcpy(to, part, size);
}

static esv_status read_network(const void *file, const char *tag, esv_network *network) {
    size_t size;
    const void *part = esv_file_part(file, tag, &size);
    return esv_network_read(part, size, network);
}

static esv_status read_format2(const void *file, esv_model *model) {
    esv_model_settings *s = model->settings;
    if (!copy_part(file, "settings", s, offsetof(esv_model_settings, fusion)) ||
        !copy_part(file, "phrase", &s->fusion[ESV_PHRASE_MODE], sizeof(esv_fusion)) ||
        !copy_part(file, "free", &s->fusion[ESV_FREE_MODE], sizeof(esv_fusion)))
        return ESV_DAMAGED;
    copy_part(file, "prompted", &s->fusion[ESV_PROMPTED_MODE], sizeof(esv_fusion)); /* zeros are refused */
    esv_status status = read_network(file, "cleaner", &model->network->cleaner);
    return status ? status : read_network(file, "speaker", &model->network->speaker);
}

esv_status esv_model_read(const void *file, esv_model *model) {
    size_t size;
    const esv_model_settings *settings = model->settings;
    memset(model, 0, sizeof *model);
    esv_status status = ((const esv_file_header *)file)->version == 1 ? esv_read_format1(file, model)
                                                                      : read_format2(file, model);
    if (status) return status;
    if (!esv_frontend_size(&settings->frontend) ||
        !esv_gmm_size(settings->components, 2 * settings->frontend.cepstra))
        return ESV_INVALID;
    size_t components = (size_t)settings->components,
           values = components * 2 * (size_t)settings->frontend.cepstra;
    model->weights = esv_file_part(file, "mixture", &size);
    if (size != (components + 2 * values) * sizeof(float)) return ESV_DAMAGED;
    model->means = model->weights + components;
    model->variances = model->means + values;
    return ESV_OK;
}

esv_status esv_export_check(const esv_export_settings *door, size_t door_size, const char *names,
                            size_t names_size) {
    if (door_size != sizeof *door || door->mode >= ESV_MODE_COUNT || door->people > INT32_MAX ||
        !esv_within(door->threshold_shift, -1e6, 1e6))
        return ESV_DAMAGED;
    size_t count = 0;
    for (size_t at = 0; at < names_size; at++) count += !names[at];
    return count != door->people || (names_size && names[names_size - 1]) ? ESV_DAMAGED : ESV_OK;
}

esv_status esv_export_read(const void *file, const esv_gmm *ubm, esv_export *view) {
    *view = (esv_export){0};
    esv_model model;
    esv_status status = esv_model_read(file, &model);
    if (status) return status;
    if (ubm->components != model.settings->components || ubm->dims != 2 * model.settings->frontend.cepstra)
        return ESV_INVALID;
    size_t size, names_size;
    if (esv_file_part(file, "blend", &size)) return ESV_UNSUPPORTED;
    const esv_export_settings *door = esv_file_part(file, "door", &size);
    const char *names = esv_file_part(file, "names", &names_size);
    if ((status = esv_export_check(door, size, names, names_size))) return status;
    size_t step = esv_record_size(ubm, (esv_mode)door->mode);
    esv_export found = {
        .mode = (esv_mode)door->mode, .count = (int32_t)door->people, .step = step, .names = names};
    found.fusion = model.settings->fusion[door->mode];
    found.fusion.threshold.level = (float)(found.fusion.threshold.level + door->threshold_shift);
    found.site = esv_file_part(file, "site", &size);
    if (!found.site) return ESV_INVALID;
    if (size != esv_site_size(ubm)) return ESV_DAMAGED;
    const char *details = esv_file_part(file, "details", &size);
    if (details && esv_export_check(door, sizeof *door, details, size)) return ESV_DAMAGED;
    found.people = esv_file_part(file, "people", &size);
    if (size % step || size / step != door->people) return ESV_DAMAGED;
    *view = found;
    return ESV_OK;
}

const esv_person *esv_export_person(const esv_export *view, int32_t index) {
    if (index < 0 || index >= view->count) return NULL;
    return (const esv_person *)((const char *)view->people + (size_t)index * view->step);
}

const char *esv_export_name(const esv_export *view, int32_t index) {
    if (index < 0 || index >= view->count) return NULL;
    const char *name = view->names;
    while (index) index -= !*name++;
    return name;
}
