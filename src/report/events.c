/* events.c: a file is a run of records: a 64-bit length, its checksum, an Event in protobuf's wire
 * format, and that one's checksum. The field numbers are those of TensorBoard's .proto files. */
#include "report/events.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "os/file.h"

#define PREFIX "events.out.tfevents."
#define SUFFIX ".apt-train"

/* A field's first byte: its number, and its wire type. */
enum field {
    EVENT_WALL_TIME = 1 << 3 | 1,
    EVENT_STEP = 2 << 3 | 0,
    EVENT_FILE_VERSION = 3 << 3 | 2,
    EVENT_SUMMARY = 5 << 3 | 2,
    EVENT_SESSION_LOG = 7 << 3 | 2,
    SUMMARY_VALUE = 1 << 3 | 2,
    VALUE_TAG = 1 << 3 | 2,
    VALUE_SIMPLE = 2 << 3 | 5,
    SESSION_STATUS = 1 << 3 | 0,
};

enum { SESSION_START = 1 };

struct message {
    uint8_t bytes[12 * KIB]; /* a step may have 104 scalars, with tags of up to 95 characters */
    size_t length;
};

/* CRC-32C, rotated and offset as the format asks. */
static uint32_t checksum(const void *data, size_t length)
{
    uint32_t crc = UINT32_MAX;

    for (size_t i = 0; i < length; i++) {
        crc ^= ((const uint8_t *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1) * 0x82f63b78;
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}

static void put(struct message *m, const void *data, size_t length)
{
    assert(m->length + length <= sizeof m->bytes);
    memcpy(m->bytes + m->length, data, length);
    m->length += length;
}

static void put_varint(struct message *m, uint64_t value)
{
    for (; value >= 128; value >>= 7)
        put(m, &(uint8_t){(uint8_t)(value | 128)}, 1);
    put(m, &(uint8_t){(uint8_t)value}, 1);
}

static void put_nested(struct message *m, enum field field, const void *data, size_t length)
{
    put_varint(m, field);
    put_varint(m, length);
    put(m, data, length);
}

static void put_checked(struct message *m, const void *data, size_t length)
{
    put(m, data, length);
    put(m, &(uint32_t){checksum(data, length)}, sizeof(uint32_t));
}

static int write_event(const struct events *events, int64_t step, enum field field,
                       const void *data, size_t length, struct error *err)
{
    struct message event = {0}, record = {0};
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    put_varint(&event, EVENT_WALL_TIME);
    put(&event, &(double){(double)now.tv_sec + 1e-9 * (double)now.tv_nsec}, sizeof(double));
    put_varint(&event, EVENT_STEP);
    put_varint(&event, step);
    put_nested(&event, field, data, length);
    put_checked(&record, &(uint64_t){event.length}, sizeof(uint64_t));
    put_checked(&record, event.bytes, event.length);
    return file_write_all(events->fd, events->path, record.bytes, (int64_t)record.length, err);
}

static int create(struct events *events, struct error *err)
{
    static const char version[] = "brain.Event:2";
    static const uint8_t restart[] = {SESSION_STATUS, SESSION_START};

    events->fd = open(events->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (events->fd < 0)
        return FAIL(err, IN_FILE(events->path), "cannot write: %s", strerror(errno));
    events->is_open = true;
    TRY(write_event(events, 0, EVENT_FILE_VERSION, version, strlen(version), err));
    return write_event(events, events->first_step, EVENT_SESSION_LOG, restart, sizeof restart, err);
}

int events_append(struct events *events, int64_t step, const struct scalar *scalars, int count,
                  struct error *err)
{
    struct message summary = {0};

    if (!events->is_open)
        TRY(create(events, err));
    for (int i = 0; i < count; i++) {
        struct message value = {0};

        put_nested(&value, VALUE_TAG, scalars[i].tag, strlen(scalars[i].tag));
        put_varint(&value, VALUE_SIMPLE);
        put(&value, &(float){(float)scalars[i].value}, sizeof(float));
        put_nested(&summary, SUMMARY_VALUE, value.bytes, value.length);
    }
    return write_event(events, step, EVENT_SUMMARY, summary.bytes, summary.length, err);
}

/* Reads a record as write_event lays it out. False at the end, or if it is torn. */
static bool read_event(FILE *file, int64_t *step, enum field *field)
{
    struct message event = {0};
    uint64_t length;
    uint32_t sum;
    const uint8_t *at = event.bytes + 1 + sizeof(double) + 1;

    if (!fread(&length, sizeof length, 1, file) || !fread(&sum, sizeof sum, 1, file) ||
        sum != checksum(&length, sizeof length) || length > sizeof event.bytes ||
        !fread(event.bytes, length, 1, file) || !fread(&sum, sizeof sum, 1, file))
        return false;
    *step = *at & 127;
    for (int shift = 7; *at++ & 128 && shift < 56; shift += 7)
        *step |= (int64_t)(*at & 127) << shift;
    *field = *at;
    return true;
}

/* Up to the last summary of a step that is at most last_step; 0 if there is none. */
static int64_t bytes_to_keep(FILE *file, int64_t last_step)
{
    int64_t kept = 0, step;

    for (enum field field; read_event(file, &step, &field);)
        if (field == EVENT_SUMMARY && step <= last_step)
            kept = ftello(file);
    return kept;
}

/* A file with nothing left is removed. */
static int cut(const char *path, int64_t last_step, int64_t *kept, struct error *err)
{
    FILE *file = fopen(path, "re");

    if (!file)
        return FAIL(err, IN_FILE(path), "cannot read: %s", strerror(errno));
    *kept = bytes_to_keep(file, last_step);
    fclose(file);
    if ((*kept ? truncate(path, *kept) : unlink(path)) != 0)
        return FAIL(err, IN_FILE(path), "cannot write: %s", strerror(errno));
    return 0;
}

/* TensorBoard reads files in the order of their names, so the number is the time, or if a node's
 * clock is behind, one more than the newest file's. */
int events_open(struct arena *arena, const char *run, int64_t last_step, struct events *events,
                struct error *err)
{
    name_list names = folder_list(arena, run);
    int64_t number = time(NULL), kept = 0;

    for (int i = names.count - 1; i >= 0 && kept == 0; i--) {
        if (!starts_with(names.at[i], PREFIX) || !ends_with(names.at[i], SUFFIX))
            continue;

        int64_t taken = strtoll(names.at[i] + strlen(PREFIX), NULL, 10);
        if (taken >= number && taken < INT64_MAX)
            number = taken + 1;
        TRY(cut(path_join(arena, run, names.at[i]), last_step, &kept, err));
    }
    *events = (struct events){
        .path = path_join(arena, run, arena_printf(arena, PREFIX "%010" PRId64 SUFFIX, number)),
        .first_step = last_step + 1};
    return 0;
}

int events_sync(const struct events *events, struct error *err)
{
    if (events->is_open && fsync(events->fd) != 0)
        return FAIL(err, IN_FILE(events->path), "cannot write: %s", strerror(errno));
    return 0;
}

void events_close(struct events *events)
{
    if (events->is_open)
        close(events->fd);
    events->is_open = false;
}
