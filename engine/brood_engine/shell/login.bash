# The command of `shell.reset` with `login`. Bash is interactive, since most .bashrc files return
# at once if it is not. What they change becomes the shell's state, as any command's changes do.
__brood_exported=$(export -p) __brood_path=$PATH __brood_here=$PWD

if [[ ${SHELL##*/} == bash ]]; then
  # Most profiles read .bashrc themselves, and it must be read only once.
  set -T
  builtin trap '[[ ! ${BASH_SOURCE-} -ef ~/.bashrc ]] || __brood_has_read=1' DEBUG
  [[ -r /etc/profile ]] && . /etc/profile
  for __brood_file in ~/.bash_profile ~/.bash_login ~/.profile; do
    [[ -r $__brood_file ]] && { . "$__brood_file"; break; }
  done
  builtin trap - DEBUG
  set +T
  [[ -z ${__brood_has_read-} && -r ~/.bashrc ]] && . ~/.bashrc
else
  while IFS= read -r -d '' __brood_entry; do
    export "$__brood_entry"
  done < <(exec -l "$SHELL" -i -c '/bin/sh -c "env -0 >&9"' 9>&1 >&2)
fi

# The caller's variables win. Folders that are new to its PATH go at the end.
builtin set +eu
IFS=: builtin read -r -a __brood_folders <<<"$PATH"
for __brood_folder in "${__brood_folders[@]}"; do
  [[ :$__brood_path: == *:"$__brood_folder":* ]] || __brood_path+=:$__brood_folder
done
[[ $PWD == "$__brood_here" ]] || builtin cd -- "$__brood_here"
builtin eval -- "$__brood_exported"
PATH=$__brood_path
builtin exit 0
