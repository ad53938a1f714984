// This program stands in, on the tests' node, for the small programs that cannot
// be had as packages. The name under which it is run says which.
package main

import (
	"context"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	var serve func() error
	switch filepath.Base(os.Args[0]) {
	case "control-plane-operator":
		resolve(ctx, os.Args[len(os.Args)-1])
		return
	case "cluster-etcd-operator":
		serve = func() error { return serveReadiness(os.Args[2:]) }
	case "csi-driver":
		serve = func() error { return serveCSI(os.Args[1], os.Args[2], os.Args[3]) }
	}
	if serve != nil {
		go func() { log.Fatal(serve()) }()
	}
	<-ctx.Done() // under any other name it only waits, as a Pod's sandbox does
}

// resolve is "control-plane-operator resolve-dns": it waits for a name to resolve.
func resolve(ctx context.Context, name string) {
	for ctx.Err() == nil {
		if _, err := net.DefaultResolver.LookupHost(ctx, name); err == nil {
			return
		}
		time.Sleep(300 * time.Millisecond)
	}
}
