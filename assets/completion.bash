# Completion for ralph. In ~/.bashrc or ~/.zshrc:  eval "$(ralph help bash)"
if [ -n "${ZSH_VERSION-}" ]; then
	autoload -Uz compinit bashcompinit
	command -v compdef >/dev/null || compinit
	bashcompinit
fi

# Where no word fits, the shell offers files.
_ralph() {
	local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD-1]} choices=
	case ${before/#--/-} in
	-agent | -fallback | -review) choices='{{presets}}' ;;
	-sandbox) choices='{{sandboxes}}' ;;
	help) choices='man bash {{commands}}' ;;
	=) ;;
{{cases}}	*) choices='{{commands}}' ;;
	esac
	case $word in
	--*) COMPREPLY=($(compgen -P - -W '{{flags}}' -- "${word#-}")) ;;
	-*) COMPREPLY=($(compgen -W '{{flags}}' -- "$word")) ;;
	*) COMPREPLY=($(compgen -W "$choices" -- "$word")) ;;
	esac
}
complete -o default -F _ralph ralph
