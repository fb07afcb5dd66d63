#include "format/ties.h"

#include "format/header.h"

bool tl_next_tie(tl_json *json, tl_text key, tl_text *stored, tl_text *below) {
    below->data = NULL;
    while (!below->data && tl_json_next_element(json) && tl_json_enter_array(json)) {
        tl_text name;
        for (size_t i = 0; tl_json_next_element(json) && tl_json_string(json, &name); i++) {
            *stored = i == 0 ? name : *stored;
            if (!below->data && tl_take_key(&(tl_text){name.data, name.size}, key))
                *below = name;
        }
    }
    return below->data && !json->problem;
}
