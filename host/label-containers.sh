# Stands first on a job's PATH as both `docker` and `sudo`, and marks what the job has Docker start, which would otherwise
# outlive it. `label_containers` puts $job, $home, $replica, $docker and $sudo above this, since sudo drops variables.

before=()
if [[ $0 == */sudo ]]; then
  while [[ ${1-} == -* || ${1-} == *=* ]]; do
    before+=("$1")
    shift
  done
  [[ ${1-} != docker && ${1-} != */docker ]] || set -- "$job/bin/docker" "${@:2}"
  exec "$sudo" "${before[@]}" "$@"
fi

while (($#)); do
  before+=("$1")
  shift
  case ${before[-1]} in
    run | create) before+=(--label "tpu-fleet.home=$home" --label "tpu-fleet.replica=$replica") ;;
    exec) before+=(--env "TPU_FLEET_TREE=$job/exec") ;;
    -H | --host | -c | --context | --config | -l | --log-level) before+=("${1-}") && shift && continue ;;
    -* | container) continue ;;
    *) break ;;
  esac
  [[ -e $job/containers ]] || : >"$job/containers"
  break
done
exec "$docker" "${before[@]}" "$@"
