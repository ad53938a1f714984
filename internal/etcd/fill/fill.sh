# Runs in etcd's own image, on one member's volume, while no member does. It may
# be killed at any line and run again: the data folder changes only by a rename.
# Exit 64 is final, and any other failure is worth another try.
set -eu
export ETCDCTL_API=3

data=$VOLUME/data
staging=$VOLUME/filling
replaced=$VOLUME/replaced
kept=$VOLUME/$KEPT
undone=$VOLUME/$UNDONE
snapshot=$SCRATCH/snapshot
log=$SCRATCH/log
# etcd deletes member/snap/tmp* as it starts. So this file marks data that was
# put here by us and has never been served, and then goes by itself.
marker=member/snap/tmp-filled-
# So does the database that the volume came with, once etcd runs on the new one.
own=member/snap/tmp-own-db

refuse() {
	echo "$*" >&2
	exit 64
}

has_data() { [ -n "$(ls -A "$data" 2>/dev/null)" ]; }

never_served() { ls "$data/$marker"* >/dev/null 2>&1; }

# Half a deletion would leave data that no marker explains.
discard_data() {
	[ ! -e "$data" ] || mv "$data" "$staging"
	rm -rf "$staging"
}

# need_room BYTES. etcd needs two 64 MiB log files beside the database.
need_room() {
	need=$(($1 / 1024 + 131072))
	free=$(df -Pk "$VOLUME" | { read -r _ && read -r _ _ _ kib _ && echo "$kib"; })
	[ "$free" -ge "$need" ] ||
		refuse "its volume has $((free / 1024)) MiB free, and the new database needs $((need / 1024)) MiB; expand the volume"
}

# last_error is the line of the log that says most.
last_error() { grep -m 1 -e '^panic' -e '^Error' -e '"fatal"' -e '"panic"' "$log" || tail -n 1 "$log"; }

# failed STATUS returns false, unless the program was killed, as for want of
# memory. That says nothing about the data.
failed() {
	[ "$1" -lt 128 ] || exit 1
	return 1
}

# read_revision FILE checks every page of a database, and sets revision. bbolt
# never ends on pages that form a cycle.
read_revision() {
	timeout 3600 "$tool" snapshot status "$1" >"$SCRATCH/status" 2>"$log" || failed $? || return
	IFS=', ' read -r _ revision _ <"$SCRATCH/status"
}

ask() { etcdctl --endpoints http://127.0.0.1:2390 "$@"; }

# start_alone FILE FOLDER [FLAG...] runs etcd on a copy of a database, as a cluster
# of its own, and lists its alarms in a file. It is false if etcd cannot start.
start_alone() {
	file=$1 folder=$2 peer=http://127.0.0.1:2391 hashless=true
	shift 2
	[ "$file" != "$snapshot" ] || hashless=false
	rm -rf "$folder"
	"$tool" snapshot restore "$file" --data-dir "$folder" --skip-hash-check="$hashless" \
		--initial-cluster "default=$peer" --initial-advertise-peer-urls "$peer" >"$log" 2>&1 || failed $? || return
	etcd --data-dir "$folder" --quota-backend-bytes $((32 << 30)) --listen-peer-urls "$peer" \
		--listen-client-urls http://127.0.0.1:2390 --advertise-client-urls http://127.0.0.1:2390 "$@" >"$log" 2>&1 &
	pid=$!
	until ask alarm list --command-timeout 1s >"$SCRATCH/alarms" 2>/dev/null; do
		kill -0 "$pid" 2>/dev/null || {
			wait "$pid" || failed $?
			return 1
		}
	done
}

stop_alone() {
	kill -9 "$pid"
	wait "$pid" 2>/dev/null || true
	rm -rf "$staging"
}

# expect_unchanged fails if the snapshot has a write that its source had not.
expect_unchanged() {
	read_revision "$snapshot"
	[ "$revision" -le "$REVISION" ] || {
		echo "a lease ran out while the database was copied"
		exit 1
	}
}

# freeze_and_save drops the alarms of the etcd that runs alone, and makes it the
# snapshot. A running etcd deletes keys as their leases run out, so members that
# copy it at different moments would differ. With a second member that never
# comes, it has no quorum, and nothing changes any more.
freeze_and_save() {
	ask alarm disarm >/dev/null
	ask member add absent --peer-urls http://127.0.0.1:1 --write-out json >/dev/null
	# A file that is still over etcd's quota would raise NOSPACE again.
	[ ! -s "$SCRATCH/alarms" ] || ask defrag --command-timeout 1h || true
	ask snapshot save "$snapshot" >/dev/null
	expect_unchanged
}

download() {
	need_room "$SIZE"
	set --
	if [ -s "$SOURCE/ca.crt" ]; then
		# --cacert replaces the system's CAs, which a public URL may need.
		cat /etc/pki/tls/certs/ca-bundle.crt "$SOURCE/ca.crt" >"$SCRATCH/ca.crt" 2>/dev/null || true
		set -- --cacert "$SCRATCH/ca.crt"
	fi
	curl -q --config "$SOURCE/curl.conf" "$@" --fail --silent --show-error --globoff \
		--connect-timeout 30 --speed-limit 1024 --speed-time 120 --output "$snapshot"

	[ -z "$SHA256" ] || [ "$(sha256sum <"$snapshot")" = "$SHA256  -" ] ||
		refuse "the file in the store is not the snapshot that the backup took: its SHA-256 differs; use another backup"
	{ read_revision "$snapshot" && start_alone "$snapshot" "$staging"; } ||
		refuse "etcd refuses the snapshot ($(last_error)); use another backup"
	REVISION=$revision
	[ ! -s "$SCRATCH/alarms" ] || freeze_and_save
	stop_alone
}

# The job's own certificate lets in its members, and nothing else.
copy_from_donor() {
	set -- --endpoints "$DONOR_URL" --cacert "$SOURCE/tls.crt" --cert "$SOURCE/tls.crt" --key "$SOURCE/tls.key"
	tries=0
	until etcdctl "$@" endpoint status --command-timeout 1s >/dev/null 2>&1; do
		[ $((tries += 1)) -lt 120 ] || {
			echo "$DONOR_URL does not answer yet"
			exit 1
		}
	done
	etcdctl "$@" snapshot save "$snapshot" >/dev/null
	expect_unchanged
}

# unpack makes this member's data folder from the snapshot. A compaction may have
# removed the newest revision from this copy, and all members must end at one.
unpack() {
	"$tool" snapshot restore "$snapshot" --data-dir "$staging" \
		--name "$MEMBER" --initial-advertise-peer-urls "$PEER_URL" \
		--initial-cluster "$PEERS" --initial-cluster-token "etcd-$JOB" \
		--bump-revision $((BUMP + REVISION - revision)) --mark-compacted >"$log" 2>&1 || failed $? ||
		refuse "etcd refuses the snapshot ($(last_error)); use another backup"
	: >"$staging/$marker$JOB"
	sync "$staging/member/snap"
}

tool=$(command -v etcdutl || command -v etcdctl) || refuse "etcd's image has neither etcdutl nor etcdctl"

# This runs after "seed", in the Pod's other container, which has no volume.
if [ "$ACTION" = serve ]; then
	[ "$MEMBER" = "$DONOR" ] || exec sleep infinity
	start_alone "$snapshot" "$SCRATCH/served" --listen-client-urls "http://127.0.0.1:2390,https://0.0.0.0:${DONOR_URL##*:}" \
		--client-cert-auth --trusted-ca-file "$SOURCE/tls.crt" --cert-file "$SOURCE/tls.crt" --key-file "$SOURCE/tls.key"
	snapshot=$SCRATCH/served.db
	freeze_and_save
	rm "$snapshot"
	wait "$pid"
	exit 1
fi

[ -e "$data" ] || [ ! -e "$replaced" ] || mv "$replaced" "$data"
rm -rf "$staging" "$replaced"
database=$data/$own
[ -e "$database" ] || database=$data/member/snap/db

case $ACTION in
fill)
	[ ! -e "$data/$marker$JOB" ] || exit 0
	! has_data || { never_served && [ ! -e "$data/$own" ]; } ||
		refuse "its volume already holds etcd data, which is left as it is; delete that PersistentVolumeClaim only if the data may be destroyed"
	discard_data
	download
	unpack
	mv "$staging" "$data"
	;;
replace)
	[ ! -e "$data/$marker$JOB" ] || exit 0
	[ ! -e "$kept" ] || ! has_data || refuse "etcd has run on its volume in mid-rollback"
	download
	unpack
	# An empty volume is kept too, so that the way back is the same for all.
	mkdir -p "$data"
	if [ -e "$kept" ]; then rmdir "$data"; else mv "$data" "$kept"; fi
	mv "$staging" "$data"
	;;
inspect)
	# The report is the revision and size of a sound database, or else what is wrong.
	if [ ! -s "$database" ]; then
		echo "its volume holds no etcd data"
	elif size=$(stat -c %s "$database") && need_room "$size" && read_revision "$database" && start_alone "$database" "$staging"; then
		stop_alone
		if [ "$revision" -gt 1 ]; then echo "$revision $size"; else echo "its database is of an empty etcd"; fi
	else
		rm -rf "$staging"
		echo "its database is damaged ($(last_error))"
	fi >"$REPORT"
	;;
seed)
	# The donor serves its snapshot to the others, also if it is done itself.
	[ "$MEMBER" = "$DONOR" ] || [ ! -e "$data/$marker$JOB" ] || exit 0
	need_room "$SIZE"
	if [ "$MEMBER" = "$DONOR" ]; then
		start_alone "$database" "$staging"
		freeze_and_save
		stop_alone
	else
		copy_from_donor
	fi
	[ ! -e "$data/$marker$JOB" ] || exit 0
	unpack
	[ ! -e "$database" ] || ln "$database" "$staging/$own"
	[ ! -e "$data" ] || mv "$data" "$replaced"
	mv "$staging" "$data"
	rm -rf "$replaced"
	;;
put-back)
	[ -d "$kept" ] || exit 0
	if never_served || ! has_data; then discard_data; else mv -T "$data" "$undone"; fi
	mv "$kept" "$data"
	;;
expect-kept)
	[ -d "$kept" ] || refuse "its volume no longer has the folder $KEPT"
	;;
*)
	refuse "unknown action $ACTION"
	;;
esac
sync "$VOLUME"
