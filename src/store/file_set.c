/* file_set.c: a file is held, then verified, and then its header is listed. */
#include "store/file_set.h"

#include <string.h>
#include <xxhash.h>

#include "base/name_table.h"

struct set_member {
    const char *path;
    struct file_digest digest;
    struct held_file *held; /* NULL until it is needed */
    stored_list tensors;
    struct name_table by_name;
};

struct file_set {
    struct arena arena; /* of the held files */
    struct set_member *members;
    uint64_t *stamps;
    LIST(struct held_file *) to_release;
    struct arena headers; /* of the members that are listed, and this list of them */
    LIST(struct set_member *) listed;
};

static void free_set(void *owner)
{
    struct file_set *set = owner;

    arena_free(&set->headers);
    arena_free(&set->arena);
}

struct file_set *file_set_new(struct arena *arena, int count)
{
    struct file_set *set = NEW(arena, struct file_set);

    set->members = NEW_ARRAY(arena, struct set_member, count);
    set->stamps = NEW_ARRAY(arena, uint64_t, count);
    arena_on_free(arena, free_set, set);
    return set;
}

void file_set_name(struct file_set *set, int index, const char *path, struct file_digest digest)
{
    set->members[index] = (struct set_member){.path = path, .digest = digest};
}

uint64_t *file_set_stamps(struct file_set *set)
{
    return set->stamps;
}

int file_set_hold(struct file_set *set, int index, struct error *err)
{
    struct set_member *member = &set->members[index];

    if (member->held)
        return 0;
    TRY(file_hold(&set->arena, member->path, NOWHERE, &member->held, err));
    PUSH(&set->arena, set->to_release, member->held);
    return 0;
}

int file_set_open(struct file_set *set, int index, struct held_file **file, struct error *err)
{
    TRY(file_set_hold(set, index, err));
    *file = set->members[index].held;

    uint64_t stamp = XXH3_64bits(&(*file)->stamp, sizeof(struct file_stamp)) | 1;
    if (stamp != set->stamps[index])
        TRY(file_verify(*file, set->members[index].digest, err));
    set->stamps[index] = stamp;
    return 0;
}

static int list_member(struct file_set *set, int index, struct error *err)
{
    struct set_member *member = &set->members[index];
    struct held_file *file;
    stored_list tensors = {0};

    TRY(file_set_open(set, index, &file, err));
    TRY(safetensors_list_held(&set->headers, file, &tensors, err));
    PUSH(&set->headers, set->listed, member);
    member->tensors = tensors;
    EACH (tensor, tensors)
        name_table_set(&set->headers, &member->by_name, tensor.name, tensor_index);
    return 0;
}

int file_set_find(struct file_set *set, int index, const char *name, const struct box *box,
                  const struct stored_tensor **piece, struct error *err)
{
    const struct set_member *member = &set->members[index];

    if (!member->tensors.count)
        TRY(list_member(set, index, err));

    int place = name_table_find(&member->by_name, name);
    if (place == NOT_FOUND || !box_equal(&member->tensors.at[place].box, box))
        return FAIL(err, IN_FILE(member->path),
                    "the file is damaged: it lacks the piece of %s that the manifest puts in it",
                    name);
    *piece = &member->tensors.at[place];
    return 0;
}

void file_set_release(struct file_set *set)
{
    EACH (file, set->to_release)
        held_file_release(file);
    set->to_release.count = 0;
    EACH (member, set->listed)
        *member = (struct set_member){
            .path = member->path, .digest = member->digest, .held = member->held};
    memset(&set->listed, 0, sizeof set->listed);
    arena_free(&set->headers);
}
