# Completion for tensorlift. The commands and their flags come from its help.

_tensorlift() {
    local program=${COMP_WORDS[0]/#\~/$HOME} word=${COMP_WORDS[COMP_CWORD]}
    local previous=${COMP_WORDS[COMP_CWORD - 1]} help offers
    COMPREPLY=()

    # Bash makes three words of --flag=value.
    if [[ $word == = ]]; then
        word=
    elif [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi

    if ((COMP_CWORD == 1)); then
        offers="$("$program" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z]*\) .*/\1/p') --help --version"
    else
        help=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null) || return 0
        if [[ $previous == --* && $help =~ $'\n  '"$previous "([A-Z]+) ]]; then
            [[ ${BASH_REMATCH[1]} != FILE ]] || return 0
            case $previous in
            --engine) offers="auto threads uring map cufile http" ;;
            --cache) offers="auto keep bypass" ;;
            --dtype) offers="F64 F32 F16 BF16" ;;
            --device) offers="cpu cuda" ;;
            esac
        elif [[ $word == -* ]]; then
            offers="$(sed -n 's/^  \(--[a-z0-9-]*\) .*/\1/p' <<<"$help") --help"
        else
            return 0
        fi
    fi
    mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$word")
    compopt +o default
}

complete -o default -F _tensorlift tensorlift
