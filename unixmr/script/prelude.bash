# The hook that instrumentation.py puts before each statement that has a run of known commands. It starts no
# process. The master sets __mr_folder, __mr_stub and __mr_source above this text.
#
# usage: __mr_ask STATUS SITE NAMES OPERANDS [ARGUMENT...]
#
# If the input may be large, it fills the array __mr_SITE with seven words for each command, which
# start a stub in that command's place. Otherwise it empties the array. A wrong or late answer only
# costs time, since the stubs decide again.

BASH_ARGV0=$__mr_source

# The master aborts the script with SIGPROF. Run the EXIT trap with $? = 1, since it might see 0.
__mr_trap_of_exit() { __mr_trap=${3-}; }
trap 'eval "__mr_trap_of_exit $(trap -p EXIT)"; trap - EXIT; (exit 1) || eval "$__mr_trap"; exit 1' PROF

__mr_ask() {
    if [[ -e $__mr_folder/paused ]]; then builtin unset "__mr_$2"; else __mr_ask_the_master "$@"; fi
    return "$1"
} 2> /dev/null

__mr_ask_the_master() {
    local - __mr_site=$2 __mr_names=$3 __mr_answer=n __mr_name __mr_words=() __mr_n=0 IFS=$' \t\n'
    set +eux
    local __mr_reply=$__mr_folder/answers-$((BASHPID % 16))
    if [[ -p $__mr_reply ]]; then
        if [[ $4 == - ]]; then set -- -; else eval "shift 4; set -- $4"; fi
        # It is one write, so that the questions of background jobs are not mixed.
        builtin printf '%s\0' "$__mr_site" "$BASHPID" "$PWD" "$#" "${@:1:24}" $'\1' 1<> "$__mr_folder/questions"
        builtin read -r -N 1 -t 5 __mr_answer <> "$__mr_reply"
    fi
    if [[ $__mr_answer == y ]]; then
        [[ -o pipefail ]] && __mr_answer=pipefail
        for __mr_name in $__mr_names; do
            if builtin declare -F "$__mr_name" > /dev/null || ! builtin type -P "$__mr_name" > /dev/null; then
                __mr_words=()
                break
            fi
            __mr_words+=("${__mr_stub[@]}" "$__mr_folder" "$__mr_site" "$((__mr_n++)) $__mr_names" "$__mr_answer")
        done
    fi
    eval "__mr_$__mr_site=(\"\${__mr_words[@]}\")"
}
