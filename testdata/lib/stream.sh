# Made-up streams, for what no capture shows. Each helper prints one line of a
# stand-in's script, which prints one event.

event() { printf "cat <<'EVENT'\n%s\nEVENT\n" "$1"; }

# These are claude's. MORE is further fields, each with a comma before it.
says() { event '{"type":"assistant","message":{"content":[{"type":"text","text":"'"$1"'"}]}}'; }
runs() { event '{"type":"assistant","message":{"content":[{"type":"tool_use","name":"Bash","input":{"command":"'"$1"'"}}]}}'; }
# result TEXT [MORE]
result() { event '{"type":"result","result":"'"$1"'"'"$2"'}'; }
# error TEXT [MORE]
error() { result "$1" ',"is_error":true'"$2"; }
# in_background [TYPE DESCRIPTION]
in_background() {
	_task=${1:+'{"task_id":"t","task_type":"'$1'","description":"'$2'"}'}
	event '{"type":"system","subtype":"background_tasks_changed","tasks":['"$_task"']}'
}

# These are opencode's.
text() { event '{"type":"text","part":{"text":"'"$1"'"'"$2"'}}'; }
step() { event '{"type":"step_finish","part":{"reason":"'"$1"'"'"$2"'}}'; }

# stand_in NAME LINE... makes the program of the preset NAME, and chooses it for "once".
stand_in() {
	preset=$1
	shift
	agent "$(printf '%s\n' "$@")" "$(echo "$preset" | sed 's/^cursor$/cursor-agent/')"
}

# once STATUS [FLAG...] runs one iteration of it, in which no event may reach the user.
once() {
	_status=$1
	shift
	exits "$_status" ralph -agent "$preset" -review none -n 1 -max-time 1h "$@"
	lacks stdout '{'
}
