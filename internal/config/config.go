// Package config reads the plugin's settings.
package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/xhit/go-str2duration/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// Config is always usable: a wrong value leaves its default in place and an
// entry in Errors, so that a typing mistake costs no objects.
type Config struct {
	// Method is "" unless someone chose one. Each cluster then gets the best that it allows.
	Method hypershift.Method
	// OperatorNamespace is where HyperShift's operator reads upload credentials.
	OperatorNamespace string
	// HoldDuration is zero unless a hold is to lapse.
	HoldDuration      time.Duration
	SignedURLLifetime time.Duration
	// SnapshotTimeout bounds one cluster's direct etcd snapshot, with its upload.
	SnapshotTimeout time.Duration
	// WaitForNodes holds each pool's auto-repair until its nodes are Ready.
	WaitForNodes bool
	// KeepKubeVirtNodes backs up the disks of a KubeVirt cluster's nodes.
	KeepKubeVirtNodes bool

	// Changed is when a ConfigMap behind these settings was last written.
	Changed time.Time

	Errors   []Error
	Warnings []string
}

// Error is a wrong value.
type Error struct {
	Message string
	// AtRestore says that restores use the setting too.
	AtRestore bool
}

// Default returns the settings of an installation with no ConfigMap.
func Default() Config {
	return Config{
		OperatorNamespace: "hypershift",
		WaitForNodes:      true,
		SignedURLLifetime: 24 * time.Hour,
		SnapshotTimeout:   15 * time.Minute,
	}
}

// maxSignedURLLifetime is the limit of S3 signatures and Azure delegation keys.
const maxSignedURLLifetime = 7 * 24 * time.Hour

type setting struct {
	set       func(c *Config, value string) error
	atRestore bool
}

var settings = map[string]setting{
	"etcdBackupMethod": {set: setMethod},
	"hoNamespace":      {set: setOperatorNamespace},
	"holdDuration": {atRestore: true, set: func(c *Config, value string) error {
		return setDuration(&c.HoldDuration, value, 365*24*time.Hour)
	}},
	"signedURLLifetime": {atRestore: true, set: func(c *Config, value string) error {
		return setDuration(&c.SignedURLLifetime, value, maxSignedURLLifetime)
	}},
	"snapshotTimeout": {set: func(c *Config, value string) error {
		return setDuration(&c.SnapshotTimeout, value, 24*time.Hour)
	}},
	"waitForNodes": {atRestore: true, set: func(c *Config, value string) error {
		return setSwitch(&c.WaitForNodes, value)
	}},
	"keepKubeVirtNodes": {set: func(c *Config, value string) error { return setSwitch(&c.KeepKubeVirtNodes, value) }},
	// Upstream's switch for moving between clusters. Every restore here is fit for that.
	"migration": {set: func(*Config, string) error { return nil }},
}

// Apply lays the data of a ConfigMap over c. source names it in messages.
func (c *Config) Apply(source string, data map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(data)) {
		s, known := settings[key]
		if !known {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s: unknown key %q is ignored; the nearest known key is %q",
				source, key, nearest(key)))
			continue
		}
		c.apply(source+": "+key, s, data[key])
	}
}

// Override applies the annotations of a Backup, which inherits its Schedule's.
func (c *Config) Override(backup string, annotations map[string]string) {
	source := fmt.Sprintf("Backup %s: annotation %s", backup, hypershift.MethodAnnotation)
	c.apply(source, settings["etcdBackupMethod"], annotations[hypershift.MethodAnnotation])
}

func (c *Config) apply(source string, s setting, raw string) {
	value := Tidy(raw)
	if value == "" {
		return
	}
	if err := s.set(c, value); err != nil {
		c.Errors = append(c.Errors, Error{fmt.Sprintf("%s is %.64q; %v", source, strings.TrimSpace(raw), err), s.atRestore})
	}
}

// Tidy returns a value in lower case, without the spaces, line ends, quotes and
// byte order mark that editors and shells leave around it.
func Tidy(value string) string {
	return strings.ToLower(strings.Trim(value, " \t\r\n\u00a0\ufeff\"'"))
}

func setMethod(c *Config, value string) error {
	value = strings.NewReplacer(" ", "", "-", "", "_", "").Replace(value)
	for _, method := range []hypershift.Method{
		hypershift.DirectSnapshot, hypershift.VolumeSnapshot, hypershift.EtcdSnapshot, hypershift.NoEtcd,
	} {
		if strings.EqualFold(value, string(method)) {
			c.Method = method
			return nil
		}
	}
	return fmt.Errorf("use %s, %s, %s or %s",
		hypershift.DirectSnapshot, hypershift.VolumeSnapshot, hypershift.EtcdSnapshot, hypershift.NoEtcd)
}

func setOperatorNamespace(c *Config, value string) error {
	if len(validation.IsDNS1123Label(value)) > 0 {
		return fmt.Errorf("use the name of the HyperShift operator's namespace, such as %s", Default().OperatorNamespace)
	}
	c.OperatorNamespace = value
	return nil
}

// ParseDuration reads a duration as people type one: "90m", "1d 12h" or "7D".
func ParseDuration(value string) (time.Duration, error) {
	return str2duration.ParseDuration(strings.ReplaceAll(Tidy(value), " ", ""))
}

func setDuration(into *time.Duration, value string, most time.Duration) error {
	d, err := ParseDuration(value)
	if err != nil || d < time.Minute || d > most {
		return fmt.Errorf("use a duration from 1m to %dd, such as 90m, 24h or 2d", most/(24*time.Hour))
	}
	*into = d
	return nil
}

// ParseSwitch reads true or false, in the spellings that YAML and shells have.
func ParseSwitch(value string) (bool, error) {
	switch value = Tidy(value); value {
	case "yes", "on":
		return true, nil
	case "no", "off", "":
		return false, nil
	}
	on, err := strconv.ParseBool(value)
	if err != nil {
		return false, errors.New("use true or false")
	}
	return on, nil
}

func setSwitch(into *bool, value string) error {
	on, err := ParseSwitch(value)
	if err == nil {
		*into = on
	}
	return err
}

func nearest(key string) string {
	distance := func(known string) int {
		return levenshtein.ComputeDistance(strings.ToLower(key), strings.ToLower(known))
	}
	return slices.MinFunc(slices.Sorted(maps.Keys(settings)), func(a, b string) int { return distance(a) - distance(b) })
}
