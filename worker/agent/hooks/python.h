// Tells the worker which Python a process is, and which packages it can import. Only the process
// itself knows its folders of packages, and inside an image only it can see them.
#pragma once

namespace cairn::hooks {

// `argv` may be null.
void StartPython(char** argv);

// Python lists each folder that it imports from.
void NoteListing(const char* folder);

}  // namespace cairn::hooks
