# Runs in etcd's own image, on one member's volume, while no etcd does. It may
# be killed at any line and run again: the data folder changes only by a rename.
# Exit 64 is final, and any other failure is worth another try.
set -eu

data=$VOLUME/data
staging=$VOLUME/filling
kept=$VOLUME/$KEPT
undone=$VOLUME/$UNDONE
# etcd deletes member/snap/tmp* as it starts. So this file marks data that was
# put here by us and has never been served, and then goes by itself.
marker=member/snap/tmp-filled-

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

download() {
	# etcd needs two 64 MiB log files beside the database.
	need=$((SIZE / 1024 + 131072))
	free=$(df -Pk "$VOLUME" | { read -r _ && read -r _ _ _ kib _ && echo "$kib"; })
	[ "$free" -ge "$need" ] ||
		refuse "its volume has $((free / 1024)) MiB free, and the snapshot needs $((need / 1024)) MiB; expand the volume"

	set --
	if [ -s "$SOURCE/ca.crt" ]; then
		# --cacert replaces the system's CAs, which a public URL may need.
		cat /etc/pki/tls/certs/ca-bundle.crt "$SOURCE/ca.crt" >"$SCRATCH/ca.crt" 2>/dev/null || true
		set -- --cacert "$SCRATCH/ca.crt"
	fi
	curl -q --config "$SOURCE/curl.conf" "$@" --fail --silent --show-error --globoff \
		--connect-timeout 30 --speed-limit 1024 --speed-time 120 --output "$SCRATCH/snapshot"

	[ -z "$SHA256" ] || [ "$(sha256sum <"$SCRATCH/snapshot")" = "$SHA256  -" ] ||
		refuse "the file in the store is not the snapshot that the backup took: its SHA-256 differs; use another backup"
}

unpack() {
	download
	tool=$(command -v etcdutl || command -v etcdctl) || refuse "etcd's image has neither etcdutl nor etcdctl"
	ETCDCTL_API=3 "$tool" snapshot restore "$SCRATCH/snapshot" --data-dir "$staging" \
		--name "$MEMBER" --initial-advertise-peer-urls "$PEER_URL" \
		--initial-cluster "$PEERS" --initial-cluster-token "etcd-$JOB" \
		--bump-revision "$BUMP" --mark-compacted >"$SCRATCH/log" 2>&1 ||
		refuse "etcd refuses the snapshot ($(tail -n 1 "$SCRATCH/log")); use another backup"
	rm "$SCRATCH/snapshot"
	: >"$staging/$marker$JOB"
	sync "$staging/member/snap"
}

rm -rf "$staging"
case $ACTION in
fill)
	[ ! -e "$data/$marker$JOB" ] || exit 0
	! has_data || never_served ||
		refuse "its volume already holds etcd data, which is left as it is; delete that PersistentVolumeClaim only if the data may be destroyed"
	discard_data
	unpack
	mv "$staging" "$data"
	;;
replace)
	[ ! -e "$data/$marker$JOB" ] || exit 0
	[ ! -e "$kept" ] || ! has_data || refuse "etcd has run on its volume in mid-rollback"
	unpack
	# An empty volume is kept too, so that the way back is the same for all.
	mkdir -p "$data"
	if [ -e "$kept" ]; then rmdir "$data"; else mv "$data" "$kept"; fi
	mv "$staging" "$data"
	;;
put-back)
	[ -d "$kept" ] || exit 0
	if never_served || ! has_data; then discard_data; else mv -T "$data" "$undone"; fi
	mv "$kept" "$data"
	;;
expect-kept)
	[ -d "$kept" ] || refuse "its volume no longer has the folder $KEPT"
	;;
expect-data)
	[ -s "$data/member/snap/db" ] || refuse "its volume holds no etcd data"
	;;
*)
	refuse "unknown action $ACTION"
	;;
esac
sync "$VOLUME"
