//! Answers the kernel's requests from a [`View`].
//!
//! Invariant: no request waits for a shard to be indexed, unpacked or fetched on one of the session's
//! threads, so the other shards stay readable meanwhile.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, InitFlags,
    IoctlFlags, KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyDirectoryPlus,
    ReplyEntry, ReplyIoctl, ReplyOpen, ReplyStatfs, Request,
};

use crate::inode::{Inode, Status};
use crate::linger::Linger;
use crate::view::{Answer, Need, Ready, View};
use crate::{background_task, caller, names};

/// How long the kernel may cache an answer. Nothing in the mount ever changes.
const FOR_EVER: &Duration = &Duration::from_secs(1 << 30);
const BLOCK: u32 = 4096;
/// The block size that `stat` reports. Programs size their buffers by it.
const BEST_READ: u32 = 128 << 10;
const READS_AHEAD: u16 = 64;

/// The FUSE file system, which passes the kernel's requests to a view.
pub(crate) struct Server {
    view: Arc<View>,
    owner: Owner,
    kernel: InitFlags,
    linger: Arc<Linger>,
}

#[derive(Clone, Copy)]
struct Owner {
    user: u32,
    group: u32,
}

impl Owner {
    fn attributes(self, Status { inode, size, modified }: Status) -> FileAttr {
        let since = Duration::from_nanos(modified.unsigned_abs());
        let time = if modified < 0 { UNIX_EPOCH - since } else { UNIX_EPOCH + since };
        FileAttr {
            ino: INodeNo(inode.number()),
            size,
            blocks: size.div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: kind(inode),
            // Writable, so that copies are. The mount itself refuses writes.
            perm: if kind(inode) == FileType::Directory { 0o755 } else { 0o644 },
            // For a folder this means that its subfolders have not been counted.
            nlink: 1,
            uid: self.user,
            gid: self.group,
            rdev: 0,
            blksize: BEST_READ,
            flags: 0,
        }
    }
}

fn kind(inode: Inode) -> FileType {
    if matches!(inode, Inode::File { .. }) { FileType::RegularFile } else { FileType::Directory }
}

impl Server {
    pub(crate) fn new(view: Arc<View>, linger: Arc<Linger>) -> Self {
        let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        Self { view, owner: Owner { user, group }, kernel: InitFlags::empty(), linger }
    }

    /// Runs `answer` once the view has what it needs: here and now, or else on the pool.
    fn serve(&self, request: &Request, need: Need, answer: impl FnOnce(Answer<Ready>) + Send + 'static) {
        if let Some(ready) = self.view.if_ready(need) {
            answer(Ok(ready));
            return self.linger.for_next_request();
        }
        let (view, caller) = (self.view.clone(), request.pid());
        background_task::spawn(move || {
            let _watch = tarfeed_base::cancel::cancel_when(move || caller::is_told_to_stop(caller));
            let wait = |ended| caller::waits_for(caller, &ended).then_some(()).ok_or(Errno::EINTR);
            answer(view.prepare(need, wait));
        });
    }

    /// Answers a request to open. There is nothing to keep for an open file, so a kernel that can do without asking is
    /// told to.
    fn open_with(&self, no_need: InitFlags, flags: FopenFlags, reply: ReplyOpen) {
        if self.kernel.contains(no_need) {
            reply.error(Errno::ENOSYS)
        } else {
            reply.opened(FileHandle(0), flags)
        }
    }
}

/// Numbers the entries, as `add` wants them: each with the offset of the one after it.
fn list(
    view: Answer<Ready>,
    folder: Inode,
    mut offset: u64,
    mut add: impl FnMut(u64, &OsStr, Status) -> bool,
) -> Answer<()> {
    view?.list(folder, offset as usize, |name, status| {
        offset += 1;
        add(offset, OsStr::from_bytes(name), status)
    })
}

impl Filesystem for Server {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        self.kernel = config.capabilities();
        for wanted in [InitFlags::FUSE_DO_READDIRPLUS, InitFlags::FUSE_PARALLEL_DIROPS] {
            _ = config.add_capabilities(wanted);
        }
        _ = config.set_max_background(READS_AHEAD);
        Ok(())
    }

    fn destroy(&self) {
        self.view.close();
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let (folder, name, owner) = (Inode::of_number(parent.0), name.as_bytes().to_vec(), self.owner);
        self.serve(request, Need::Entries(folder), move |view| {
            match view.and_then(|view| view.find(folder, &name)) {
                Ok(Some(status)) => reply.entry(FOR_EVER, &owner.attributes(status), Generation(0)),
                // Inode zero has the kernel remember that there is no such name.
                Ok(None) => {
                    let nothing =
                        FileAttr { ino: INodeNo(0), ..owner.attributes(Status::of_folder(folder, 0)) };
                    reply.entry(FOR_EVER, &nothing, Generation(0));
                }
                Err(error) => reply.error(error),
            }
        });
    }

    fn getattr(&self, request: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let (inode, owner) = (Inode::of_number(inode.0), self.owner);
        self.serve(request, Need::Status(inode), move |view| {
            match view.and_then(|view| view.status(inode)) {
                Ok(status) => reply.attr(FOR_EVER, &owner.attributes(status)),
                Err(error) => reply.error(error),
            }
        });
    }

    /// Python asks of each file that it opens whether it is a terminal.
    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        _: u32,
        _: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        reply.error(Errno::ENOTTY);
        self.linger.for_next_request();
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        self.open_with(InitFlags::FUSE_NO_OPEN_SUPPORT, FopenFlags::FOPEN_KEEP_CACHE, reply);
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let flags = FopenFlags::FOPEN_KEEP_CACHE | FopenFlags::FOPEN_CACHE_DIR;
        self.open_with(InitFlags::FUSE_NO_OPENDIR_SUPPORT, flags, reply);
    }

    fn read(
        &self,
        request: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let (file, part) = (Inode::of_number(inode.0), offset..offset.saturating_add(size.into()));
        self.serve(request, Need::Bytes(file), move |view| {
            match view.and_then(|view| view.read(file, part)) {
                Ok(bytes) => reply.data(bytes.as_ref()),
                Err(error) => reply.error(error),
            }
        });
    }

    fn readdir(
        &self,
        request: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let folder = Inode::of_number(inode.0);
        self.serve(request, Need::Entries(folder), move |view| {
            let listed = list(view, folder, offset, |next, name, Status { inode, .. }| {
                reply.add(INodeNo(inode.number()), next, kind(inode), name)
            });
            if let Err(error) = listed { reply.error(error) } else { reply.ok() }
        });
    }

    fn readdirplus(
        &self,
        request: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let (folder, owner) = (Inode::of_number(inode.0), self.owner);
        self.serve(request, Need::Entries(folder), move |view| {
            let listed = list(view, folder, offset, |next, name, status| {
                let attributes = owner.attributes(status);
                reply.add(attributes.ino, next, name, FOR_EVER, &attributes, Generation(0))
            });
            if let Err(error) = listed { reply.error(error) } else { reply.ok() }
        });
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let (bytes, files) = self.view.totals();
        reply.statfs(bytes.div_ceil(BLOCK.into()), 0, 0, files, 0, BLOCK, names::LONGEST as u32, BLOCK);
    }
}
