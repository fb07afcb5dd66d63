/* A pickle is a program for a stack machine, whose opcodes Python's pickletools describes. */
#include "format/torch/pickle.h"

#include <errno.h>
#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"

#define MOST_BYTES (256 * TL_MIB) /* Strings that are omitted do not count. */
#define LONGEST_STRING TL_MIB
#define LONGEST_LINE TL_KIB
#define MOST_GLOBAL_BYTES (64 * TL_MIB)
/* With one more for every 8 bytes. PyTorch's pickles have one for every 10 to 20. */
#define BASE_VALUES (4 * TL_MIB)

enum {
    MOST_MARKS = 10000,
    FIRST_KEYS = 64,
};

typedef struct machine {
    tl_pickle *pickle;
    const tl_container_file *file;
    uint64_t position;
    uint64_t end;
    unsigned char *window; /* The bytes of the file from `window_start` on. */
    uint64_t window_start;
    size_t window_size;
    tl_pickle_ids stack;
    tl_pickle_ids marks; /* Heights of the stack. */
    tl_pickle_ids memo;  /* Each is one more than its id, and 0 is unset. */
    size_t memo_used;
    tl_pickle_id small_integers[256];
    tl_pickle_id empty_tuple;
    tl_error failure; /* The first one sticks. After it, reads give zeros and pops give None. */
} machine;

static bool is_well(const machine *machine) {
    return machine->failure.status == TL_OK;
}

static bool fail(machine *machine, const char *problem) {
    if (is_well(machine))
        tl_error_set(&machine->failure, TL_ERROR_FORMAT, "the pickle %s, at byte %" PRIu64, problem,
                     machine->position);
    return false;
}

static bool fail_memory(machine *machine) {
    if (is_well(machine))
        tl_fail_memory(&machine->failure);
    return false;
}

/* The window starts small, since an older file does not say where its pickles end. */
static const unsigned char *peek(machine *machine, size_t size) {
    if (size > machine->end - machine->position)
        fail(machine, "is cut short");
    if (!is_well(machine))
        return NULL;
    if (!machine->window ||
        machine->position + size > machine->window_start + machine->window_size) {
        size_t wanted = tl_max(size, tl_clamp(2 * machine->window_size, 2 * TL_KIB, 4 * TL_MIB));
        free(machine->window);
        machine->window_start = machine->position;
        machine->window_size = tl_min(wanted, machine->end - machine->position);
        machine->window = tl_allocate(machine->window_size, 1);
        if (!machine->window)
            fail_memory(machine);
        else
            machine->file->read(machine->file->context, machine->window, machine->window_size,
                                machine->position, &machine->failure);
    }
    return is_well(machine) ? machine->window + (machine->position - machine->window_start) : NULL;
}

static tl_text take(machine *machine, size_t size) {
    if ((machine->pickle->read_bytes += size) > MOST_BYTES)
        fail(machine, "is over the limit of 256 MiB");
    const unsigned char *bytes = peek(machine, size);
    machine->position += bytes ? size : 0;
    return bytes ? (tl_text){(const char *)bytes, size} : TL_LITERAL("");
}

static uint64_t take_number(machine *machine, size_t size) {
    tl_text bytes = take(machine, size);
    uint64_t number = 0;
    for (size_t i = 0; i < bytes.size; i++)
        number |= (uint64_t)(unsigned char)bytes.data[i] << 8 * i;
    return number;
}

static void take_line(machine *machine, char line[LONGEST_LINE]) {
    size_t size = 0;
    for (char byte = 0; is_well(machine) && (byte = (char)take_number(machine, 1)) != '\n';) {
        if (size + 1 == LONGEST_LINE || byte == '\0')
            fail(machine, "has a line that is no name or number");
        else
            line[size++] = byte;
    }
    line[size] = '\0';
}

static uint64_t most_values(const machine *machine) {
    return BASE_VALUES + machine->pickle->read_bytes / 8;
}

static bool reserve(machine *machine, tl_pickle_ids *ids, uint64_t count) {
    if (count > most_values(machine) * (ids == &machine->pickle->children ? 4 : 1))
        return fail(machine, ids == &machine->memo ? "has a memo that is over the limit"
                                                   : "builds more values than the limit");
    while (is_well(machine) && count > ids->capacity) {
        tl_pickle_id *grown = tl_grow(ids->items, &ids->capacity, sizeof *grown);
        if (!grown)
            return fail_memory(machine);
        ids->items = grown;
    }
    return is_well(machine);
}

static void push(machine *machine, tl_pickle_id id) {
    if (reserve(machine, &machine->stack, machine->stack.count + 1))
        machine->stack.items[machine->stack.count++] = id;
}

/* Returns the height of the stack below its top `count` values. */
static size_t below_top(machine *machine, size_t count) {
    size_t floor = machine->marks.count ? machine->marks.items[machine->marks.count - 1] : 0;
    if (machine->stack.count - floor >= count)
        return machine->stack.count - count;
    fail(machine, "takes a value that is not on its stack");
    return machine->stack.count;
}

static size_t below_mark(machine *machine) {
    if (machine->marks.count > 0)
        return machine->marks.items[--machine->marks.count];
    fail(machine, "uses a mark that it has not set");
    return machine->stack.count;
}

static tl_pickle_id top(machine *machine) {
    size_t height = below_top(machine, 1);
    return is_well(machine) ? machine->stack.items[height] : 0;
}

static tl_pickle_id pop(machine *machine) {
    tl_pickle_id id = top(machine);
    machine->stack.count -= is_well(machine);
    return id;
}

static tl_pickle_id make(machine *machine, tl_pickle_value value) {
    tl_pickle *pickle = machine->pickle;
    if (pickle->count >= most_values(machine))
        fail(machine, "builds more values than the limit");
    if (is_well(machine) && pickle->count == pickle->capacity) {
        tl_pickle_value *grown = tl_grow(pickle->values, &pickle->capacity, sizeof *grown);
        if (grown)
            pickle->values = grown;
        else
            fail_memory(machine);
    }
    if (!is_well(machine))
        return 0;
    pickle->values[pickle->count] = value;
    return (tl_pickle_id)pickle->count++;
}

static tl_pickle_id make_empty(machine *machine, tl_pickle_kind kind) {
    return make(machine, (tl_pickle_value){.kind = (uint8_t)kind});
}

static tl_pickle_id make_integer(machine *machine, tl_pickle_kind kind, int64_t integer) {
    tl_pickle_value value = {.kind = (uint8_t)kind, .integer = integer};
    if (kind != TL_PICKLE_INTEGER || (uint64_t)integer >= TL_COUNT_OF(machine->small_integers))
        return make(machine, value);
    tl_pickle_id *known = &machine->small_integers[integer];
    return *known = *known ? *known : make(machine, value);
}

static tl_pickle_id make_text(machine *machine, tl_pickle_kind kind, tl_text text) {
    tl_builder *texts = &machine->pickle->texts;
    size_t first = texts->size;
    if (tl_is_utf8(text)) {
        tl_build(texts, text);
    } else {
        for (size_t i = 0; i < text.size; i++) {
            char bytes[4];
            tl_build(texts, (tl_text){bytes, tl_utf8_encode((unsigned char)text.data[i], bytes)});
        }
    }
    tl_build(texts, (tl_text){"", 1});
    if (texts->has_failed)
        fail_memory(machine);
    return make(machine, (tl_pickle_value){(uint8_t)kind, .first = (uint32_t)first,
                                           .count = (uint32_t)(texts->size - first - 1)});
}

/* A value that outgrows its room moves its children to the end. `ids` lie elsewhere. */
static void add_children(machine *machine, tl_pickle_id id, const tl_pickle_id *ids, size_t count) {
    if (!is_well(machine) || count == 0)
        return;
    tl_pickle_ids *children = &machine->pickle->children;
    tl_pickle_value *value = &machine->pickle->values[id];
    if (value->count + count > value->capacity) {
        size_t capacity = value->count + value->count / 2 + count;
        if (!reserve(machine, children, children->count + capacity))
            return;
        memcpy(children->items + children->count, children->items + value->first,
               value->count * sizeof *ids);
        value->first = (uint32_t)children->count;
        value->capacity = (uint32_t)capacity;
        children->count += capacity;
    }
    memcpy(children->items + value->first + value->count, ids, count * sizeof *ids);
    value->count += (uint32_t)count;
}

static tl_pickle_id make_parent(machine *machine, tl_pickle_kind kind, const tl_pickle_id *ids,
                                size_t count) {
    tl_pickle_id id = make_empty(machine, kind);
    add_children(machine, id, ids, count);
    return id;
}

/* Pops the values above a height of the stack into a container. */
static void move_into(machine *machine, tl_pickle_id id, size_t height) {
    size_t count = machine->stack.count - height;
    if (tl_pickle_kind_of(machine->pickle, id) == TL_PICKLE_DICT && count % 2 != 0)
        fail(machine, "has a key with no value");
    if (count > 0)
        add_children(machine, id, machine->stack.items + height, count);
    machine->stack.count = height;
}

static tl_pickle_id collect(machine *machine, tl_pickle_kind kind, size_t height) {
    if (kind == TL_PICKLE_TUPLE && height == machine->stack.count) {
        if (!machine->empty_tuple)
            machine->empty_tuple = make_empty(machine, kind);
        return machine->empty_tuple;
    }
    tl_pickle_id id = make_empty(machine, kind);
    move_into(machine, id, height);
    return id;
}

static void set_part(machine *machine, tl_pickle_id object, size_t part, tl_pickle_id id) {
    tl_pickle *pickle = machine->pickle;
    if (is_well(machine) && tl_pickle_kind_of(pickle, object) == TL_PICKLE_OBJECT)
        pickle->children.items[pickle->values[object].first + part] = id;
}

/* Adds the values above a height of the stack to the list, dict or object just below it. */
static void extend(machine *machine, tl_pickle_kind kind, size_t height) {
    const tl_pickle *pickle = machine->pickle;
    below_top(machine, machine->stack.count - height + 1);
    tl_pickle_id target = is_well(machine) ? machine->stack.items[height - 1] : 0;
    if (tl_pickle_kind_of(pickle, target) == TL_PICKLE_OBJECT) {
        if (!tl_pickle_part(pickle, target, TL_OBJECT_CONTENTS))
            set_part(machine, target, TL_OBJECT_CONTENTS, make_empty(machine, kind));
        target = tl_pickle_part(pickle, target, TL_OBJECT_CONTENTS);
    }
    if (tl_pickle_kind_of(pickle, target) != kind)
        fail(machine, "adds items to a value that cannot have them");
    move_into(machine, target, height);
}

static tl_pickle_id make_object(machine *machine, tl_pickle_id callable, tl_pickle_id arguments,
                                bool is_instance) {
    tl_pickle_id parts[TL_OBJECT_CHILDREN] = {callable, arguments};
    tl_pickle_id id = make_parent(machine, TL_PICKLE_OBJECT, parts, TL_OBJECT_CHILDREN);
    machine->pickle->values[id].is_instance = is_instance;
    return id;
}

static tl_pickle_id pop_call(machine *machine, bool is_instance, bool has_keywords) {
    tl_pickle_id keywords = has_keywords ? pop(machine) : 0;
    tl_pickle_id arguments = pop(machine);
    if (tl_pickle_count(machine->pickle, keywords) > 0)
        arguments = make_parent(machine, TL_PICKLE_TUPLE, (tl_pickle_id[]){arguments, keywords}, 2);
    return make_object(machine, pop(machine), arguments, is_instance);
}

/* An instance of a class of Python 2 comes after a mark, with its class first. */
static tl_pickle_id pop_old_instance(machine *machine) {
    size_t height = below_mark(machine);
    if (height == machine->stack.count)
        return fail(machine, "makes an instance with no class");
    tl_pickle_id arguments = collect(machine, TL_PICKLE_TUPLE, height + 1);
    return make_object(machine, pop(machine), arguments, true);
}

static tl_pickle_id make_global(machine *machine, tl_text module, tl_text name) {
    char joined[2 * LONGEST_LINE];
    if (module.size >= LONGEST_LINE || name.size >= LONGEST_LINE ||
        (machine->pickle->global_bytes += module.size + name.size) > MOST_GLOBAL_BYTES)
        return fail(machine, "has names of globals that are over the limit");
    memcpy(joined, module.data, module.size);
    joined[module.size] = '.';
    memcpy(joined + module.size + 1, name.data, name.size);
    return make_text(machine, TL_PICKLE_GLOBAL, (tl_text){joined, module.size + 1 + name.size});
}

static tl_pickle_id take_global(machine *machine) {
    char module[LONGEST_LINE];
    char name[LONGEST_LINE];
    take_line(machine, module);
    take_line(machine, name);
    return make_global(machine, tl_text_of(module), tl_text_of(name));
}

static tl_pickle_id pop_global(machine *machine) {
    const tl_pickle *pickle = machine->pickle;
    tl_pickle_id name = pop(machine);
    tl_pickle_id module = pop(machine);
    if (tl_pickle_kind_of(pickle, name) != TL_PICKLE_STRING ||
        tl_pickle_kind_of(pickle, module) != TL_PICKLE_STRING)
        return fail(machine, "names a global with something other than strings");
    return make_global(machine, tl_pickle_text(pickle, module), tl_pickle_text(pickle, name));
}

/* It stands for a global that the writer's process had registered under this number. */
static tl_pickle_id take_extension(machine *machine, size_t size) {
    take(machine, size);
    return make_global(machine, TL_LITERAL("copyreg"), TL_LITERAL("<extension>"));
}

static tl_pickle_id skip(machine *machine, uint64_t size) {
    if (size > machine->end - machine->position)
        return fail(machine, "is cut short");
    machine->position += size;
    return make_empty(machine, TL_PICKLE_OMITTED);
}

static tl_pickle_id take_string(machine *machine, tl_pickle_kind kind, size_t length_size) {
    uint64_t size = take_number(machine, length_size);
    return size > LONGEST_STRING ? skip(machine, size)
                                 : make_text(machine, kind, take(machine, size));
}

/* Two's complement, with the lowest byte first. */
static tl_pickle_id take_long(machine *machine, size_t length_size) {
    __extension__ unsigned __int128 bits = 0;
    uint64_t size = take_number(machine, length_size);
    if (size > sizeof bits)
        return skip(machine, size);
    tl_text bytes = take(machine, size);
    bool is_negative = bytes.size > 0 && (unsigned char)bytes.data[bytes.size - 1] >= 0x80;
    memcpy(memset(&bits, is_negative ? 0xFF : 0, sizeof bits), bytes.data, bytes.size);
    if ((is_negative ? ~bits : bits) <= INT64_MAX)
        return make_integer(machine, TL_PICKLE_INTEGER, (int64_t)bits);
    char digits[48];
    char *first = digits + sizeof digits;
    for (bits = is_negative ? -bits : bits; bits > 0; bits /= 10)
        *--first = (char)('0' + bits % 10);
    if (is_negative)
        *--first = '-';
    return make_text(machine, TL_PICKLE_BIG_INTEGER,
                     (tl_text){first, (size_t)(digits + sizeof digits - first)});
}

static tl_pickle_id take_decimal(machine *machine) {
    char line[LONGEST_LINE];
    take_line(machine, line);
    char *end = NULL;
    errno = 0;
    int64_t integer = strtoll(line, &end, 10);
    if (end == line || (end[0] && strcmp(end, "L") != 0))
        return fail(machine, "has a line that is no name or number");
    if (errno == ERANGE)
        return make_text(machine, TL_PICKLE_BIG_INTEGER, (tl_text){line, (size_t)(end - line)});
    bool is_bool = strcmp(line, "00") == 0 || strcmp(line, "01") == 0;
    return make_integer(machine, is_bool ? TL_PICKLE_BOOL : TL_PICKLE_INTEGER, integer);
}

static tl_pickle_id take_float(machine *machine) {
    uint64_t bits = __builtin_bswap64(take_number(machine, sizeof bits));
    tl_pickle_value value = {.kind = TL_PICKLE_FLOAT};
    memcpy(&value.real, &bits, sizeof bits);
    return make(machine, value);
}

static void remember(machine *machine, uint64_t key) {
    tl_pickle_ids *memo = &machine->memo;
    tl_pickle_id id = top(machine);
    if (!reserve(machine, memo, key + 1))
        return;
    while (memo->count <= key)
        memo->items[memo->count++] = 0;
    machine->memo_used += memo->items[key] == 0;
    memo->items[key] = id + 1;
}

static tl_pickle_id recall(machine *machine, uint64_t key) {
    if (key >= machine->memo.count || machine->memo.items[key] == 0)
        return fail(machine, "refers to a value that is not in its memo");
    return machine->memo.items[key] - 1;
}

static void set_mark(machine *machine) {
    if (machine->marks.count == MOST_MARKS)
        fail(machine, "is nested deeper than the limit");
    if (reserve(machine, &machine->marks, machine->marks.count + 1))
        machine->marks.items[machine->marks.count++] = (uint32_t)machine->stack.count;
}

/* Runs an opcode that pushes a value, and returns that. */
static tl_pickle_id evaluate(machine *machine, uint64_t opcode) {
    switch (opcode) {
        // clang-format off
    case 'N':  return 0;
    case 0x88: return make_integer(machine, TL_PICKLE_BOOL, true);
    case 0x89: return make_integer(machine, TL_PICKLE_BOOL, false);
    case 'K':  return make_integer(machine, TL_PICKLE_INTEGER, (int64_t)take_number(machine, 1));
    case 'M':  return make_integer(machine, TL_PICKLE_INTEGER, (int64_t)take_number(machine, 2));
    case 'J':  return make_integer(machine, TL_PICKLE_INTEGER, (int32_t)take_number(machine, 4));
    case 'I':
    case 'L':  return take_decimal(machine);
    case 0x8A: return take_long(machine, 1);
    case 0x8B: return take_long(machine, 4);
    case 'G':  return take_float(machine);
    case 'U':
    case 0x8C: return take_string(machine, TL_PICKLE_STRING, 1);
    case 'T':
    case 'X':  return take_string(machine, TL_PICKLE_STRING, 4);
    case 0x8D: return take_string(machine, TL_PICKLE_STRING, 8);
    case 'C':  return take_string(machine, TL_PICKLE_BYTES, 1);
    case 'B':  return take_string(machine, TL_PICKLE_BYTES, 4);
    case 0x8E:
    case 0x96: return take_string(machine, TL_PICKLE_BYTES, 8);
    case ')':  return collect(machine, TL_PICKLE_TUPLE, machine->stack.count);
    case 0x85:
    case 0x86:
    case 0x87: return collect(machine, TL_PICKLE_TUPLE, below_top(machine, opcode - 0x84));
    case 't':  return collect(machine, TL_PICKLE_TUPLE, below_mark(machine));
    case ']':
    case 0x8F: return make_empty(machine, TL_PICKLE_LIST);
    case 'l':
    case 0x91: return collect(machine, TL_PICKLE_LIST, below_mark(machine));
    case '}':  return make_empty(machine, TL_PICKLE_DICT);
    case 'd':  return collect(machine, TL_PICKLE_DICT, below_mark(machine));
    case 'Q':  return collect(machine, TL_PICKLE_PERSISTENT, below_top(machine, 1));
    case 'c':  return take_global(machine);
    case 0x93: return pop_global(machine);
    case 0x82:
    case 0x83:
    case 0x84: return take_extension(machine, 1U << (opcode - 0x82));
    case 'R':  return pop_call(machine, false, false);
    case 0x81: return pop_call(machine, true, false);
    case 0x92: return pop_call(machine, true, true);
    case 'o':  return pop_old_instance(machine);
    case '2':  return top(machine);
    case 'h':  return recall(machine, take_number(machine, 1));
    case 'j':  return recall(machine, take_number(machine, 4));
    default:   return fail(machine, "has an opcode that no file of PyTorch's has");
        // clang-format on
    }
}

static void set_state(machine *machine) {
    tl_pickle_id state = pop(machine);
    set_part(machine, top(machine), TL_OBJECT_STATE, state);
}

static void execute(machine *machine, uint64_t opcode) {
    switch (opcode) {
        // clang-format off
    case 0x80: take(machine, 1); break; /* The protocol. */
    case 0x95: take(machine, 8); break; /* The size of a frame. */
    case '(':  set_mark(machine); break;
    case '0':  pop(machine); break;
    case '1':  machine->stack.count = below_mark(machine); break;
    case 'q':  remember(machine, take_number(machine, 1)); break;
    case 'r':  remember(machine, take_number(machine, 4)); break;
    case 0x94: remember(machine, machine->memo_used); break;
    case 'a':  extend(machine, TL_PICKLE_LIST, below_top(machine, 1)); break;
    case 'e':
    case 0x90: extend(machine, TL_PICKLE_LIST, below_mark(machine)); break;
    case 's':  extend(machine, TL_PICKLE_DICT, below_top(machine, 2)); break;
    case 'u':  extend(machine, TL_PICKLE_DICT, below_mark(machine)); break;
    case 'b':  set_state(machine); break;
    default:   push(machine, evaluate(machine, opcode));
        // clang-format on
    }
}

tl_status tl_pickle_read(tl_pickle *pickle, const tl_container_file *file, uint64_t *position,
                         uint64_t end, tl_pickle_id *root, tl_error *error) {
    machine machine = {pickle, file, *position, .end = end};
    if (pickle->count == 0)
        make_empty(&machine, TL_PICKLE_NONE);
    for (uint64_t opcode = 0; is_well(&machine) && (opcode = take_number(&machine, 1)) != '.';)
        execute(&machine, opcode);
    *root = pop(&machine);
    *position = machine.position;
    free(machine.window);
    free(machine.stack.items);
    free(machine.marks.items);
    free(machine.memo.items);
    return is_well(&machine) ? TL_OK : tl_fail_as(error, &machine.failure);
}

void tl_pickle_free(tl_pickle *pickle) {
    free(pickle->values);
    free(pickle->children.items);
    free(pickle->texts.data);
    *pickle = (tl_pickle){0};
}

tl_pickle_id tl_pickle_member(const tl_pickle *pickle, tl_pickle_id dict, const char *key) {
    size_t count =
        tl_pickle_kind_of(pickle, dict) == TL_PICKLE_DICT ? tl_pickle_count(pickle, dict) : 0;
    for (size_t at = 0; at < tl_min(count / 2, FIRST_KEYS); at++) {
        if (tl_pickle_is_text(pickle, tl_pickle_child(pickle, dict, 2 * at), key))
            return tl_pickle_child(pickle, dict, 2 * at + 1);
    }
    return 0;
}
