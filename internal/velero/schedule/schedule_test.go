package schedule

import (
	"errors"
	"fmt"
	"testing"
	"time"

	cron "github.com/netresearch/go-cron"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func scheduleOf(expression string) *velerov1.Schedule {
	return &velerov1.Schedule{Spec: velerov1.ScheduleSpec{Schedule: expression}}
}

func TestCronFallsDueEvenlyAndSpreadsAFleet(t *testing.T) {
	start := time.Date(2026, 12, 29, 22, 0, 0, 0, time.UTC)
	intervals := []time.Duration{week, day}
	for _, n := range []time.Duration{1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720} {
		intervals = append(intervals, n*time.Minute)
	}
	for _, every := range intervals {
		firsts := map[time.Time]int{}
		const fleet = 40
		for i := range fleet {
			expression, err := Cron(every, fmt.Sprint("prod-", i))
			due, parseErr := cron.ParseStandard(expression)
			if err := errors.Join(err, parseErr); err != nil {
				t.Fatalf("every %s: %v", every, err)
			}
			at := due.Next(start)
			firsts[at]++
			for range 70 { // which passes the end of an hour, a day or a year
				next := due.Next(at)
				if next.Sub(at) != every {
					t.Fatalf("%q, for every %s, falls due at %s and at %s", expression, every, at, next)
				}
				at = next
			}
		}
		if want := min(int(every/time.Minute), fleet) / 2; len(firsts) <= want {
			t.Errorf("every %s: %d Schedules fall due in only %d different minutes", every, fleet, len(firsts))
		}
	}
}

func TestCronRefusesAnIntervalThatItCannotKeep(t *testing.T) {
	for _, every := range []time.Duration{0, 90 * time.Second, 7 * time.Minute, 90 * time.Minute, 5 * time.Hour, 2 * day} {
		if expression, err := Cron(every, "prod"); err == nil {
			t.Errorf("every %s gives %q", every, expression)
		}
	}
}

func TestWhenAScheduleFallsDue(t *testing.T) {
	noon := time.Date(2026, 1, 7, 12, 0, 0, 0, time.UTC) // a Wednesday
	hoursOn := func(n time.Duration) metav1.Time { return metav1.NewTime(noon.Add(n * time.Hour)) }
	s := scheduleOf("0 9 * * 1-5")
	s.CreationTimestamp = hoursOn(-72)
	for _, test := range []struct {
		status velerov1.ScheduleStatus
		next   metav1.Time
	}{
		{next: hoursOn(-51)},
		{velerov1.ScheduleStatus{LastBackup: new(hoursOn(-27))}, hoursOn(-3)},
		{velerov1.ScheduleStatus{LastBackup: new(hoursOn(-27)), LastSkipped: new(hoursOn(-1))}, hoursOn(21)},
	} {
		s.Status = test.status
		if got, ok := activeOf(s, noon); !ok || !got.Next.Equal(test.next.Time) || got.Interval != 3*day {
			t.Errorf("with %+v it is next due at %s, and pauses for %s", test.status, got.Next, got.Interval)
		}
	}
}

func TestAScheduleThatVeleroIgnoresIsNotActive(t *testing.T) {
	paused, invalid := scheduleOf("@daily"), scheduleOf("@daily")
	paused.Spec.Paused, invalid.Status.Phase = true, velerov1.SchedulePhaseFailedValidation
	for _, s := range []*velerov1.Schedule{paused, invalid, scheduleOf(""), scheduleOf("TZ=UTC"), scheduleOf("0 0 30 2 *")} {
		if _, active := activeOf(s, time.Now()); active {
			t.Errorf("%+v is active", s.Spec)
		}
	}
}
