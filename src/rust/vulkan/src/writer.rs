//! Writes commands into a command buffer.

use ash::vk;
use ash::vk::{AccessFlags as Access, PipelineStageFlags as Stages};

use crate::faults::attempt;
use crate::{Command, Device, Pipeline, Result, Slice};

/// One side of a barrier.
#[derive(Clone, Copy)]
struct Scope {
    stages: Stages,
    reads: Access,
    writes: Access,
}

const SHADERS: Scope =
    Scope { stages: Stages::COMPUTE_SHADER, reads: Access::SHADER_READ, writes: Access::SHADER_WRITE };
const HOST: Scope = Scope { stages: Stages::HOST, reads: Access::HOST_READ, writes: Access::NONE };

fn shaders_and_copies() -> Scope {
    Scope {
        stages: SHADERS.stages | Stages::TRANSFER,
        reads: SHADERS.reads | Access::TRANSFER_READ,
        writes: SHADERS.writes | Access::TRANSFER_WRITE,
    }
}

pub(crate) struct Writer<'a> {
    device: &'a Device,
    target: vk::CommandBuffer,
    descriptor_pool: vk::DescriptorPool,
    query_pool: vk::QueryPool,
}

impl<'a> Writer<'a> {
    /// # Safety
    /// The handles are the device's, and nothing else is using them. The pools have room for what will be written.
    pub unsafe fn begin(
        device: &'a Device,
        target: vk::CommandBuffer,
        descriptor_pool: vk::DescriptorPool,
        query_pool: vk::QueryPool,
    ) -> Result<Self> {
        // SAFETY: the caller vouches for the command buffer.
        attempt(|| unsafe {
            device.raw.begin_command_buffer(target, &vk::CommandBufferBeginInfo::default())
        })?;
        Ok(Self { device, target, descriptor_pool, query_pool })
    }

    /// Writes one submission, which waits for all earlier work and ends visible to the host. Returns the next query.
    pub fn write(self, commands: &[Command], mut query: u32) -> Result<u32> {
        let timestamps = commands.iter().filter(|command| matches!(command, Command::Timestamp)).count();
        if timestamps > 0 {
            // SAFETY: `target` is recording, and the pool has these queries.
            unsafe {
                self.device.raw.cmd_reset_query_pool(self.target, self.query_pool, query, timestamps as u32)
            };
        }
        // A barrier need not name copies unless there is one on either side of it.
        let mut follows_copies = true;
        for together in commands.split(|command| matches!(command, Command::Barrier)) {
            let has_copies =
                together.iter().any(|command| matches!(command, Command::Copy { .. } | Command::Poison(_)));
            let scope = if has_copies || follows_copies { shaders_and_copies() } else { SHADERS };
            self.barrier(scope, scope);
            follows_copies = has_copies;
            for command in together {
                self.command(command, &mut query)?;
            }
        }
        self.barrier(shaders_and_copies(), HOST);
        // SAFETY: `target` is recording.
        attempt(|| unsafe { self.device.raw.end_command_buffer(self.target) })?;
        Ok(query)
    }

    fn command(&self, command: &Command, query: &mut u32) -> Result<()> {
        let raw = &self.device.raw;
        // SAFETY: `target` is recording, and each slice is within its buffer.
        unsafe {
            match command {
                Command::Dispatch { pipeline, buffers, pushed, groups } => {
                    self.bind(pipeline, buffers, pushed)?;
                    raw.cmd_dispatch(self.target, groups[0], groups[1], 1);
                }
                Command::Copy { from, to } => {
                    assert_eq!(from.len, to.len);
                    let region = vk::BufferCopy {
                        src_offset: from.offset as u64,
                        dst_offset: to.offset as u64,
                        size: from.len as u64,
                    };
                    raw.cmd_copy_buffer(self.target, from.buffer.raw, to.buffer.raw, &[region]);
                }
                Command::Poison(Slice { buffer, offset, len }) => {
                    raw.cmd_fill_buffer(self.target, buffer.raw, *offset as u64, *len as u64, !0)
                }
                Command::Timestamp => {
                    raw.cmd_write_timestamp(self.target, Stages::BOTTOM_OF_PIPE, self.query_pool, *query);
                    *query += 1;
                }
                Command::Barrier | Command::Cut => {}
            }
        }
        Ok(())
    }

    fn barrier(&self, before: Scope, after: Scope) {
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(before.writes)
            .dst_access_mask(after.reads | after.writes);
        let flags = vk::DependencyFlags::empty();
        // SAFETY: `target` is recording.
        unsafe {
            self.device.raw.cmd_pipeline_barrier(
                self.target,
                before.stages,
                after.stages,
                flags,
                &[barrier],
                &[],
                &[],
            )
        };
    }

    fn bind(&self, pipeline: &Pipeline, buffers: &[Slice], pushed: &[u32]) -> Result<()> {
        assert_eq!((buffers.len(), pushed.len()), (pipeline.bindings, pipeline.push_words));
        let raw = &self.device.raw;
        let layouts = [pipeline.set_layout];
        let point = vk::PipelineBindPoint::COMPUTE;
        let range = |slice: &Slice| vk::DescriptorBufferInfo {
            buffer: slice.buffer.raw,
            offset: slice.offset as u64,
            range: slice.len as u64,
        };
        let ranges: Vec<_> = buffers.iter().map(range).collect();
        // SAFETY: `target` is recording, and the pool has room for this set.
        unsafe {
            let wanted = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(self.descriptor_pool)
                .set_layouts(&layouts);
            let sets = attempt(|| raw.allocate_descriptor_sets(&wanted))?;
            let write = vk::WriteDescriptorSet::default()
                .dst_set(sets[0])
                .descriptor_type(vk::DescriptorType::STORAGE_BUFFER);
            let writes: Vec<_> = (0..)
                .zip(ranges.chunks(1))
                .map(|(slot, one)| write.dst_binding(slot).buffer_info(one))
                .collect();
            raw.update_descriptor_sets(&writes, &[]);
            raw.cmd_bind_pipeline(self.target, point, pipeline.raw);
            raw.cmd_bind_descriptor_sets(self.target, point, pipeline.layout, 0, &sets, &[]);
            if !pushed.is_empty() {
                raw.cmd_push_constants(
                    self.target,
                    pipeline.layout,
                    vk::ShaderStageFlags::COMPUTE,
                    0,
                    bytemuck::cast_slice(pushed),
                );
            }
        }
        Ok(())
    }
}
