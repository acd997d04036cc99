/* run_claim.c: there are two locks. The one on the file .lock reaches other nodes, and the one on
 * the folder itself still holds on this node if that file is removed. */
#include "checkpoint/run_claim.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/anchor.h"
#include "checkpoint/run_folder.h"
#include "os/file.h"

#define LOCK_NAME ".lock"

enum { NAPS_A_SECOND = 10 };

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 1000000000 / NAPS_A_SECOND}, NULL);
}

static bool open_folder(struct arena *arena, const char *run, struct run_claim *claim)
{
    *claim = (struct run_claim){.fd = open(run, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (claim->fd < 0)
        return false;
    claim->path = anchor_of(arena, claim->fd);
    return access(claim->path, W_OK) == 0;
}

/* Where the file system has no locks, the run goes on without them. The folder's comes first, so
 * that a job that is refused makes no lock file. */
static int try_to_lock(struct arena *arena, struct run_claim *claim, bool *is_locked)
{
    *is_locked = false;
    if (flock(claim->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return 0;
    if (!claim->lock_path) {
        claim->lock = openat(claim->fd, LOCK_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (claim->lock < 0)
            return -1;
        claim->lock_path = path_join(arena, claim->path, LOCK_NAME);
    }
    *is_locked = file_try_lock(claim->lock);
    return 0;
}

static int cannot_write_in(const char *run, struct error *err)
{
    return FAIL(err, IN_FILE(run), "cannot write in the run folder: %s; choose another with -o",
                strerror(errno));
}

/* A job that was just killed may take a moment to let go. */
static int take(struct arena *arena, const char *run, struct run_claim *claim, struct error *err)
{
    if (!open_folder(arena, run, claim))
        return cannot_write_in(run, err);
    for (int try = 0; try < 3 * NAPS_A_SECOND; try++) {
        bool is_locked;

        if (try_to_lock(arena, claim, &is_locked) != 0)
            return cannot_write_in(run, err);
        if (is_locked)
            return 0;
        nap();
    }
    return FAIL(err, IN_FILE(run),
                "another job is using this run folder; stop it, or choose another folder with -o");
}

int run_claim_take(struct arena *arena, const char *run, struct run_claim *claim, struct error *err)
{
    if (is_checkpoint_folder(arena, run))
        return FAIL(err, IN_FILE(run),
                    "this is a checkpoint; give -o its run folder to resume, or start a new run "
                    "from it with --from or model.load");
    TRY(folder_create(run, err));
    if (take(arena, run, claim, err) == 0)
        return 0;
    run_claim_close(claim);
    return -1;
}

int run_claim_sign(const struct run_claim *claim, struct label *token, struct error *err)
{
    *token = unique_name();
    if (pwrite(claim->lock, token->text, strlen(token->text), 0) < 0 || fsync(claim->lock) != 0)
        return FAIL_SYSTEM(err, "write", claim->lock_path);
    return 0;
}

static bool has_token(const struct run_claim *claim, struct label token)
{
    struct label found = {""};
    int fd = openat(claim->fd, LOCK_NAME, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return false;

    bool is_read = read(fd, found.text, strlen(token.text)) > 0;
    close(fd);
    return is_read && same_text(found.text, token.text);
}

int run_claim_join(struct arena *arena, const char *run, struct label token, double patience,
                   struct run_claim *claim, struct error *err)
{
    char host[256] = "";

    for (int try = 0; try <= patience * NAPS_A_SECOND; try++) {
        if (open_folder(arena, run, claim) && has_token(claim, token))
            return 0;
        run_claim_close(claim);
        nap();
    }
    gethostname(host, sizeof host - 1);
    return FAIL(err, IN_FILE(run),
                "a rank on %s cannot write in rank 0's run folder, so no save would succeed; give "
                "-o a folder that all nodes share",
                host);
}

void run_claim_close(struct run_claim *claim)
{
    if (claim->lock_path)
        close(claim->lock);
    if (claim->path)
        close(claim->fd);
    *claim = (struct run_claim){0};
}

bool run_is_claimed(struct arena *arena, const char *run)
{
    struct flock whole = {.l_type = F_RDLCK};
    int fd = open(path_join(arena, run, LOCK_NAME), O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return false;

    bool is_locked = fcntl(fd, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
    close(fd);
    return is_locked;
}

const char *run_claim_location(struct arena *arena, const struct run_claim *claim)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s", claim->path);
    anchors_resolve(path, sizeof path);
    return arena_strdup(arena, path);
}

const char *run_claim_loss(const struct run_claim *claim)
{
    struct arena arena = {0};

    if (path_is_open_as(claim->lock_path, claim->lock))
        return NULL;
    if (path_exists(claim->lock_path))
        return "was taken by another job";

    bool is_there = path_is_open_as(run_claim_location(&arena, claim), claim->fd);
    arena_free(&arena);
    return is_there ? NULL : "was removed";
}

int run_claim_check(const struct run_claim *claim, struct error *err)
{
    const char *loss = run_claim_loss(claim);

    return loss ? FAIL(err, IN_FILE(claim->path), "the run folder %s", loss) : 0;
}

int run_claim_renew(const struct run_claim *claim, struct error *err)
{
    TRY(run_claim_check(claim, err));
    if (path_is_open_as(claim->lock_path, claim->lock))
        return 0;

    int fd = open(claim->lock_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    int status = fd >= 0 && file_try_lock(fd) && dup3(fd, claim->lock, O_CLOEXEC) >= 0
                     ? 0
                     : FAIL_SYSTEM(err, "lock", claim->lock_path);
    if (fd >= 0)
        close(fd);
    return status;
}
