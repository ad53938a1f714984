package fill

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// State is how far a job has come.
type State struct {
	Done            bool
	Filled, Members int
	// Note says what is awaited.
	Note string
	// Failure, if set, says why waiting is of no use.
	Failure string
	// PassedOver says, of a job that is Done, which members' own databases were of no use.
	PassedOver []string
}

// stateOf reads the Pods of one attempt. failing says that one is being retried.
func stateOf(job Job, namespace string, pods []corev1.Pod) (state State, failing bool) {
	state.Members = job.Members
	var waits, failures []string
	for i := range job.Members {
		name := MemberName(i)
		at := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == name })
		if at < 0 {
			waits = append(waits, name+" has no Pod yet")
			continue
		}
		switch ended := lastEnd(&pods[at]); {
		case ended == nil:
			waits = append(waits, name+" "+activity(&pods[at]))
		case ended.ExitCode == 0:
			state.Filled++
		case ended.ExitCode == refused:
			failures = append(failures, fmt.Sprintf("member %s/%s: %s", namespace, name, lastLine(ended.Message)))
		default:
			failing = true
			waits = append(waits,
				fmt.Sprintf("%s failed, and will try again (%s)", name, lastLine(cmp.Or(ended.Message, ended.Reason))))
		}
	}
	state.Done, state.Failure = state.Filled == job.Members, strings.Join(failures, ". ")
	if !state.Done {
		state.Note = fmt.Sprintf("%d of %s in %s done: %s",
			state.Filled, report.Plural(job.Members, "etcd volume"), namespace, strings.Join(waits, "; "))
	}
	return state, failing
}

// lastEnd returns how the script last ended, or nil if it has yet to.
func lastEnd(pod *corev1.Pod) *corev1.ContainerStateTerminated {
	for _, status := range pod.Status.InitContainerStatuses {
		if status.Name == Name {
			return cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		}
	}
	return nil
}

func activity(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "cannot be scheduled (" + lastLine(condition.Message) + ")"
		}
	}
	for _, status := range pod.Status.InitContainerStatuses {
		if status.State.Running != nil {
			return "is running"
		}
		if waiting := status.State.Waiting; waiting != nil && waiting.Message != "" {
			return "cannot start (" + lastLine(waiting.Message) + ")"
		}
	}
	return "is starting"
}

// lastLine prefers curl's own line to the advice that it prints after it.
func lastLine(message string) string {
	lines := strings.Split(strings.TrimSpace(message), "\n")
	at := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "curl: (") })
	if at < 0 {
		at = len(lines) - 1
	}
	return report.Clean(fmt.Sprintf("%.400s", lines[at]))
}
