# What the scripts share. Its functions are called from the root of the checkout.

root_module=github.com/corral/corral
cache=${XDG_CACHE_HOME:-$HOME/.cache}/corral-ci

# Without -trimpath, Go's build cache is of no use to a checkout in another directory.
GOFLAGS="$(go env GOFLAGS) -trimpath"
export GOFLAGS

has() { command -v "$1" >/dev/null; }

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# modules prints the directory of each module.
modules() {
	git ls-files -- go.mod '*/go.mod' | xargs -n 1 dirname
}

# These packages mostly run models or count costs. The race detector makes them ten times as slow, and changes the counts.
models='/(test/limittest|test/costtest|bench|internal/limit|internal/replay)$'

model_packages() { go list work | grep -E "$models" | sort -r; } # the slowest, in test/, start first

# These tests are models too, in packages whose other tests run with the race detector.
stray_models='^Test(SimulatedFleetKeepsItsPromises|OnlyTheFleetsCapKeepsTheOriginUpInAFlush)$'
stray_packages=(./test/simtest ./cmd/corral/internal/drill)

# The packages in test/ are slow, so they start first.
race_packages() {
	local packages
	packages=$(go list work | grep -vE "$models")
	grep "^$root_module/test/" <<<"$packages"
	grep -v "^$root_module/test/" <<<"$packages"
}

# step prints the start of a command, with the time so far, and runs it.
step() {
	printf '== %ds: %.100s\n' "$SECONDS" "$*" >&2
	"$@"
}

# tool installs a package from conda-forge, and puts its program of that name on the PATH, under another name if one is
# given. Its other programs stay off it: Valkey has a redis-server too, which must not stand in for the real one.
tool() {
	local package=$1 version=$2 name=${3:-$1}
	local env=$cache/$package-$version
	if [[ ! -x $env/bin/$package ]]; then
		rm -rf "$env"
		micromamba create -q -y -p "$env" -c conda-forge "$package=$version"
	fi
	mkdir -p "$cache/bin"
	ln -sf "$env/bin/$package" "$cache/bin/$name"
	export PATH=$cache/bin:$PATH
}

# as_user makes later go commands ignore go.work, and fetch Corral's modules from this checkout's commits.
as_user() {
	local n=${GIT_CONFIG_COUNT:-0}
	export GOWORK=off GOPRIVATE=$root_module
	export "GIT_CONFIG_KEY_$n=url.file://$PWD.insteadOf" "GIT_CONFIG_VALUE_$n=https://$root_module"
	export GIT_CONFIG_COUNT=$((n + 1))
}
