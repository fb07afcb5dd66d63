/* The protocol of docs/commit.md, for spin: two writers and a reader, in every interleaving of their
 * calls. There are no locks, and a writer may revoke the other at any time. A writer that is never
 * scheduled again is one that was killed, so every kill point is covered too.
 *
 * -DNO_FENCE, -DNO_LOOK and -DNO_RECHECK each take one rule out, and must make the check fail. */

#define OLD 3 /* Writer w saves version w + 1, and 0 is no file. */
#define GENERATIONS 3
#define SHARD(generation, number) shards[2 * (generation) + (number)]
#define OTHER (1 - me)

/* The folder. Each file holds its version. */
byte single;
byte index;
byte index_generation;
byte shards[2 * GENERATIONS];
bool had_checkpoint;

typedef journal {
    bool exists;
    bool is_published;
    bool is_sharded;
    byte generation; /* Of its new shards. */
    byte old;        /* The version of the index and shards that it replaces, or 0. */
    byte old_generation
};

journal journals[2];
bool has_scratch[2];
bool has_files[2];
byte committed; /* The version of the last commit. */

#ifdef NO_FENCE
#define MAY_REMOVE true
#else
#define MAY_REMOVE has_scratch[me]
#endif

#define VISIBLE (single != 0 -> single : index)
#define IS_WHOLE (single != 0 || index == 0 || \
                  (SHARD(index_generation, 0) == index && SHARD(index_generation, 1) == index))
#define HAS_COMMITTED(w) (journals[w].is_sharded -> (single == 0 && index == w + 1) : single == w + 1)

/* A removal is decided by a look, and done by a later call that goes by the name alone. */
inline remove_if(file, version) {
    if
    :: file == version -> d_step { file = (MAY_REMOVE -> 0 : file) }
    :: else
    fi
}

inline remove_obsolete(w, has_committed) {
    if
    :: has_committed ->
        if
        :: journals[w].old != 0 ->
            remove_if(index, journals[w].old);
            remove_if(SHARD(journals[w].old_generation, 0), journals[w].old);
            remove_if(SHARD(journals[w].old_generation, 1), journals[w].old)
        :: else
        fi
    :: !has_committed && journals[w].is_sharded ->
        remove_if(index, w + 1);
        remove_if(SHARD(journals[w].generation, 0), w + 1);
        remove_if(SHARD(journals[w].generation, 1), w + 1)
    :: else
    fi
}

proctype writer(byte me; bool is_sharded) {
    bool verdict;
    bool is_hidden;
    byte generation;

claim:
    journals[me].exists = true;
#ifndef NO_LOOK
    if
    :: journals[OTHER].exists ->
        if
        :: journals[me].exists = false; goto claim
        :: skip
        fi;
        has_files[OTHER] = false;
        has_scratch[OTHER] = false;
        if
        :: journals[OTHER].exists && journals[OTHER].is_published ->
            verdict = HAS_COMMITTED(OTHER);
            remove_obsolete(OTHER, verdict)
        :: else
        fi;
        d_step { journals[OTHER].exists = journals[OTHER].exists && !has_scratch[me] }
    :: else
    fi;
#endif

    is_hidden = single != 0;
    d_step {
        journals[me].old = (is_hidden -> 0 : index);
        journals[me].old_generation = index_generation;
        generation = (index != 0 && !is_hidden -> (index_generation + 1) % GENERATIONS : 0)
    };
    generation = (SHARD(generation, 0) + SHARD(generation, 1) > 0 -> (generation + 1) % GENERATIONS : generation);
    d_step {
        journals[me].is_sharded = is_sharded;
        journals[me].generation = generation;
        journals[me].is_published = true;
        verdict = false
    };

    if
    :: is_sharded ->
        if :: d_step { has_files[me] -> SHARD(generation, 0) = me + 1 } :: else -> goto failed fi;
        if :: d_step { has_files[me] -> SHARD(generation, 1) = me + 1 } :: else -> goto failed fi;
        if
        :: d_step {
            has_files[me] ->
            index = me + 1;
            index_generation = generation;
            committed = (is_hidden -> committed : me + 1)
        }
        :: else -> goto failed
        fi;
        if
        :: d_step { is_hidden && MAY_REMOVE -> single = 0; committed = me + 1 }
        :: is_hidden && !MAY_REMOVE -> goto failed
        :: !is_hidden
        fi
    :: else ->
        if :: d_step { has_files[me] -> single = me + 1; committed = me + 1 } :: else -> goto failed fi
    fi;
    verdict = true;

failed:
    verdict = verdict || HAS_COMMITTED(me);
    remove_obsolete(me, verdict);
    d_step { journals[me].exists = journals[me].exists && !has_scratch[me] };
    d_step { has_files[me] = false; has_scratch[me] = false }
}

proctype reader() {
    byte version;
    byte generation;
    byte first;
    byte second;

again:
    if
    :: single != 0 ->
        if :: single == 0 -> goto again :: else fi
    :: single == 0 && index != 0 ->
        d_step { version = index; generation = index_generation };
        if :: version == 0 -> goto again :: else fi;
        first = SHARD(generation, 0);
        second = SHARD(generation, 1);
#ifndef NO_RECHECK
        if :: index != version -> goto again :: else fi;
#endif
        assert(first == version && second == version)
    :: else -> assert(!had_checkpoint)
    fi
}

/* At every moment, the folder has the whole checkpoint that was committed last. */
active proctype monitor() {
end:
    atomic { VISIBLE != committed || !IS_WHOLE -> assert(false) }
}

init {
    atomic {
        if
        :: skip
        :: single = OLD
        :: index = OLD; SHARD(0, 0) = OLD; SHARD(0, 1) = OLD
        fi;
        committed = VISIBLE;
        had_checkpoint = committed != 0;
        has_scratch[0] = true; has_files[0] = true;
        has_scratch[1] = true; has_files[1] = true;
        if :: run writer(0, true) :: run writer(0, false) fi;
        if :: run writer(1, true) :: run writer(1, false) fi;
        run reader()
    }
}
