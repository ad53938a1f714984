package hypershift

import "strings"

// OnlyObjectsAnnotation lists, on a Restore, the only objects to restore, one a
// line, each as "<resource> <namespace>/<name>". Velero's own filters cannot
// pick objects by name.
const OnlyObjectsAnnotation = Prefix + "only-objects"

// ListObjects returns the value of OnlyObjectsAnnotation.
func ListObjects(objects []string) string { return strings.Join(objects, "\n") }

// ListedObjects is the reverse of ListObjects.
func ListedObjects(value string) []string { return strings.Split(value, "\n") }
